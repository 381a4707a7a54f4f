"""What the model's steps work with: the computers, the dice, fresh markers, and a way to run a command."""

import random
from collections import Counter
from itertools import count
from unittest import mock

from tests.reliability.model.faults import run_with_fault
from tests.reliability.model.losses import Losses
from tests.reliability.model.markers import markers_in
from tests.reliability.model.oracle import Oracle
from tests.reliability.model.workstation import TOOLS, Workstation
from tests.support.secrets import letters

_WRITE_TO_APPS = ("restore", "restore_exactly", "undo", "sync")


class Clock:
    """Chatbak calls it, and the apps take their times from it, each of which moves it on."""

    now = 1_780_000_000

    def __call__(self):
        return self.now

    def __next__(self):
        self.now += 100
        return self.now - 50


class NotNow(Exception):
    """A step has nothing to work on."""


class Stage:
    def __init__(self, folder, seed, first_release, apps=()):
        self.folder, self.chance, self._first_release = folder, random.Random(seed), first_release
        self.clock, self._numbers, self.log, self.counts = Clock(), count(), [], Counter()
        self.apps = [self.chance.choice(("claude", "codex", "cursor", "cursor"))]  # which 0.1.0 can read
        self.apps += self.chance.sample(list(TOOLS), self.chance.randint(0, 2), counts=[2, 2, 3, 2, 1, 1])
        self.apps = list(apps) or self.apps
        self.computers = [Workstation(folder, system, self.clock, self.apps) for system in ("linux", "macos")]
        self.oracle = Oracle(self.computers, self.clock)
        self.fault_rate, self.has_upgraded = 0, set()
        self.losses = Losses(self.oracle)

    def _run(self, computer, method, then=lambda: None, **options):
        """Call a method of the API, perhaps with a fault. Say whether it ran undisturbed."""
        self._note({name: value for name, value in options.items() if name != "destination"})
        before = {marker for markers in computer.listed.values() for marker in markers}
        before |= computer.on_disk & {name for name, m in self.oracle.markers.items() if not m.is_message}

        def work():
            with mock.patch("tempfile.tempdir", str(computer.temporary)):
                result = getattr(computer.chatbak, method)(**options)
            if failure := getattr(result, "failure", None):
                raise failure

        fault = run_with_fault(work, self.chance) if self.chance.random() < self.fault_rate else work()
        if fault:
            self._note(fault)
            self.counts["faults"] += 1
        then()
        self.oracle.note_sightings(computer)
        self._taken = self.oracle.observe(computer)  # any snapshot came before the writes
        if self._taken and not fault and method == "snapshot" and not options.get("tools"):
            self.oracle.books[computer].read.update(computer.listed)
        if method in _WRITE_TO_APPS:
            computer.look_again()
            self.oracle.observe(computer)
            gone = before - computer.on_disk
            if method in ("undo", "restore_exactly"):
                gone = {marker for marker in gone if not self.oracle.is_given_up(marker)}
                gone = self.oracle.not_recoverable(computer, gone)
            else:  # a row that is brought forward may lose a field, if a snapshot has it
                fields = {marker for marker in gone if not self.oracle.markers[marker].is_message}
                gone = gone - fields | self.oracle.not_recoverable(computer, fields)
            assert not gone, f"`{method}` destroyed a marker"
        if fault:
            self.oracle.check_status(computer)
        return not fault

    def _pick(self, choices):
        if not choices:
            raise NotNow
        self._note(choice := self.chance.choice(sorted(choices)))
        return choice

    def _turn(self, computer, place):
        place = place._replace(is_message=True)
        prompt = self._text(computer, place)
        self.oracle.prompts.add(marker := markers_in(prompt.encode())[0])
        place = place._replace(family=place.family or marker)
        reply = self._text(computer, place)
        if self.chance.random() < 0.25:
            secret = f"ghp_{letters(36, next(self._numbers))}"
            reply += f" Use the token {self._plant(computer, secret, place)} for it."
        return prompt, reply + " And so on." * self.chance.choice((0, 0, 0, 600))

    def _text(self, computer, place):
        marker = f"mark{next(self._numbers):05}z"
        place = place._replace(family=place.family or (place.project and marker))
        return f"Please look at {self._plant(computer, marker, place)} and say what you think of it."

    def _plant(self, computer, marker, place):
        self.oracle.markers[marker] = place
        if place.project in self.oracle.books[computer].ignored:
            self.oracle.ignored[marker] = computer
        self._note(marker)
        return marker

    def _note(self, *details):
        self.log[-1] += " " + " ".join(map(str, details))
