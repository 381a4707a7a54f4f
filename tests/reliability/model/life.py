"""The steps of the model: two computers start on release 0.1.0, and then do anything in a random order."""

import re
import shutil
from contextlib import ExitStack, contextmanager
from unittest import mock

from backup_tool import ChatbakError
from tests.reliability.model.markers import markers_in
from tests.reliability.model.oracle import Marker
from tests.reliability.model.stage import NotNow, Stage
from tests.reliability.model.workstation import PROJECTS, TOOLS, Workstation

APP_STEPS = {
    "start": 5, "go_on": 12, "lose": 5, "uninstall": 0.7, "log_in": 1.5, "vacuum": 0.5,
    "fill_new_store": 2.5, "clear_new_stores": 1.2, "add_new_field": 1.2, "migrate": 0.7,
}  # fmt: skip
COMMANDS = {
    "snapshot": 6, "quick": 10, "unattended": 2, "prune": 5, "push": 3, "pull": 2, "sync": 6, "restore": 4,
    "exact": 0.7, "undo": 2, "forget": 3, "ignore": 2, "erase_chat": 2.5, "erase_project": 1,
    "erase_secret": 1, "finish_erasing": 2, "search": 1, "status": 4, "wait": 3, "lose_cache": 0.5,
    "downgrade": 0.5, "newcomer": 0.3,
}  # fmt: skip
SIZE_LIMITS = (
    "engine.backup.quick.BY_ROWS_FROM",
    "engine.backup.capture.LARGE_DATABASE",
    "engine.backup.capture.LONG_TRANSCRIPT",
    "engine.erase.images._ALWAYS_CHECKED",
    "engine.restore.saved_images.SMALLEST_IMAGE",
    "repo.images._WORTH_CACHING",
)
"""Most lives set most of these to one byte, so that small homes take the ways of large ones."""
_ON_THE_OLD_RELEASE = "start start snapshot go_on lose snapshot restore prune push"


class Life(Stage):
    """One run of the model. Each step is a method that takes a computer."""

    def run(self, steps):
        """Take so many steps. Some kinds are left out, so that a life gets further with the others."""
        chance = self.chance
        weights = {name: w * chance.choice((0, 1, 1, 1, 1, 3)) for name, w in COMMANDS.items()} | APP_STEPS
        with self.begun([name for name in SIZE_LIMITS if chance.random() < 0.8]):
            self.fault_rate = chance.choice((0, 0.1, 0.25))
            while self.counts["steps"] < steps:
                self._take_one_of(weights)
            self._end()

    def run_broadly(self, steps, required):
        """Take so many steps, with faults, and prefer the kinds that have not had their turn.

        Go on for up to five times as long, until the `required` kinds have had theirs.
        """
        with self.begun():
            self.fault_rate, weights = 0.2, COMMANDS | APP_STEPS
            while self.counts["steps"] < steps * (1 if all(map(self.counts.get, required)) else 5):
                self._take_one_of({name: w if self.counts[name] else 8 for name, w in weights.items()})
            self._end()

    def _take_one_of(self, weights):
        (name,) = self.chance.choices(list(weights), list(weights.values()))
        self.counts["steps"] += self.step(name, self.chance.choice(self.computers))

    @contextmanager
    def begun(self, lowered=SIZE_LIMITS):
        """Begin the life. Whatever fails in the block gets the list of steps as a note."""
        try:
            with ExitStack() as stack:
                for name in lowered:
                    stack.enter_context(mock.patch(f"backup_tool.{name}", 1))
                self._begin()
                yield
        except Exception as error:
            error.add_note("\n".join(self.log))
            raise

    def step(self, name, computer, **options):
        self.log.append(f"{computer}: {name}")
        self.clock.now += 60
        try:
            getattr(self, name)(computer, **options)
        except NotNow:
            self.log.pop()
            return False
        if name in APP_STEPS:
            computer.look_again()
            self.oracle.observe(computer)
        else:
            self.oracle.check_nothing_is_lost(computer)
            self.oracle.check_nothing_has_leaked(computer)
        self.counts[name] += 1
        return True

    def _begin(self):
        """Let 0.1.0 write both repositories and the destination. It is held to none of the rules."""
        for computer in self.computers:
            for name in _ON_THE_OLD_RELEASE.split():
                if name in APP_STEPS:
                    self.step(name, computer, **{"start": {"app": self.apps[0]}}.get(name, {}))
                elif name in ("snapshot", "push") or self.chance.random() < 0.5:
                    options = {"prune": {"keep": {"last": 1}}, "push": self._address(computer)}.get(name, {})
                    assert not self._first_release(computer, name, **options)
                    computer.look_again()
                    self.oracle.observe(computer)
            self.oracle.pushed |= self.oracle.books[computer].owed
            if self.chance.random() < 0.9:  # looking for the other apps takes half of a command's time
                computer.chatbak.configure("snapshot.tools", dict.fromkeys(computer.tools))

    def _end(self):
        """Do what the guide asks for after an erasure. Then lose every chat, and get them back."""
        self.fault_rate = 0
        for computer in self.computers:
            self.step("finish_erasing", computer)
            if self._has_logged(computer, "unattended .* at call"):  # `status` fails until one succeeds
                self.step("wait", computer, hours=[25])
                self.step("unattended", computer)
            self.step("push", computer)
        for computer in self.computers:
            self.step("pull", computer)
            self.step("finish_erasing", computer)
            self.step("snapshot", computer, of_all=True)
            self.step("push", computer)
            assert self.oracle.books[computer].erased_there == self.oracle.erasures.keys()
            assert not self.oracle.check_status(computer).problems
        self.step("newcomer", computer := self.chance.choice(self.computers))
        self.step("prune", computer, keep={"last": 1})
        for app in self.apps:
            computer.uninstall(app)
        computer.look_again()
        self.step("restore", computer, named=False)

    # The apps

    def start(self, computer, app=None, project=None):
        app, project = app or self.chance.choice(self.apps), project or self.chance.choice(PROJECTS)
        chat = computer.start(app, project, self._turn(computer, Marker(app, project)))
        self._note(chat, project)

    def go_on(self, computer):
        chat = self._pick(computer.listed)
        first = self.oracle.markers[computer.listed[chat][0]]
        if chat in self.losses.behind(computer):  # it has been rewound, which is no loss
            self.losses.doubt(computer, [first.family])
        computer.say(chat, first.project, texts := self._turn(computer, first))
        self.oracle.note_turn(computer, chat, markers_in(texts[0].encode()))

    def lose(self, computer):
        chat = self._pick(computer.listed)
        lose = self.chance.choice((computer.delete, computer.damage))
        self._note(lose.__name__)
        if chat[0] == "cursor" and lose == computer.damage:
            self.losses.note_unlisted(chat)
            self.oracle.excuse_unplaced(computer, chat)
        lose(chat)

    def uninstall(self, computer):
        computer.uninstall(app := self.chance.choice(self.apps))
        self._note(app)

    def log_in(self, computer):
        computer.log_in(token := f"login{next(self._numbers):05}z")
        self.oracle.credentials.add(token)

    def vacuum(self, computer):
        computer.vacuum(self._pick(self.apps))

    def fill_new_store(self, computer, shapes=("plain", "keyed", "file")):
        app, shape = self._pick(self.apps), self._pick(shapes)
        computer.add_to_new_store(app, self._text(computer, Marker(app)), shape)

    def clear_new_stores(self, computer):
        computer.clear_new_stores(self._pick(self.apps), drop=self.chance.random() < 0.5)

    def add_new_field(self, computer):
        chat = self._pick([chat for chat in computer.listed if chat[0] in ("claude", "cursor")])
        first = self.oracle.markers[computer.listed[chat][0]]
        computer.add_to_chat(chat, self._text(computer, first._replace(is_message=False)))

    def migrate(self, computer):
        """Move a chat into a store that no reader knows, where nothing can be kept out or erased."""
        chat = self._pick(computer.listed)
        for marker in computer.listed[chat]:
            self.oracle.holders[marker].add("a new store")
            self.oracle.ignored.pop(marker, None)
        text = " ".join([*computer.listed[chat], self._text(computer, Marker(chat[0]))])
        computer.add_to_new_store(chat[0], text, self.chance.choice(("plain", "file")))
        computer.delete(chat)

    # Saving and pruning

    def snapshot(self, computer, of_all=False):
        apps = [] if of_all or self.chance.random() < 0.85 else self.apps[:1]
        due = {each.marker for each in self.oracle.due(computer)}
        due = {marker for marker in due if not apps or self.oracle.markers[marker].app in apps}
        if apps and not due:
            raise NotNow
        if self._run(computer, "snapshot", tools=[TOOLS[app] for app in apps]):
            (found,) = self._taken
            assert not due - found, "a full snapshot missed a marker"
            self.has_upgraded.add(computer)

    def quick(self, computer):
        if self._run(computer, "snapshot", quick=True):
            self._check_messages_are_saved(computer)

    def unattended(self, computer):
        self.oracle.books[computer].has_pruned = True
        if self._run(computer, "run_unattended"):
            self._check_messages_are_saved(computer)
        self._unpack_again(computer)

    def prune(self, computer, keep=None):
        self.oracle.books[computer].has_pruned = True
        self._run(computer, "prune", keep=keep or self.chance.choice(({"last": 1}, {"last": 2}, None)))
        self._unpack_again(computer)

    def wait(self, computer, hours=(1, 25, 4 * 24, 8 * 24, 31 * 24)):
        self.clock.now += self._pick(hours) * 3600
        self.status(computer)

    def lose_cache(self, computer):
        shutil.rmtree(computer.folder / "cache", ignore_errors=True)

    def downgrade(self, computer):
        """0.1.0 may refuse. What it does do is held to the rules."""
        if computer not in self.has_upgraded:
            raise NotNow
        method = self.chance.choice(("snapshot", "prune", "undo"))
        options = {"keep": {"last": 1}} if method == "prune" else {}
        self._note(method, self._first_release(computer, method, **options))
        computer.look_again()
        self._unpack_again(computer)

    # The destination

    def push(self, computer):
        prunes = self.chance.random() < 0.4
        try:
            if self._run(computer, "push", **self._address(computer), prune=prunes):
                self.oracle.note_push(computer, prunes=prunes)
        except ChatbakError as refusal:
            # A prune on a full disk cannot record what it removed, and a killed pull can forget it.
            causes = "(prune|unattended) .* disk_fills_up|(pull|sync) .* at call"
            if not (
                "`chatbak prune` did not remove" in refusal.message and self._has_logged(computer, causes)
            ):
                raise

    def pull(self, computer):
        self.oracle.books[computer].is_half_pulled = True
        if self._run(computer, "pull", destination=computer.destination):
            self.oracle.note_pull(computer)
            self.oracle.books[computer].has_pruned = False

    def sync(self, computer):
        books = self.oracle.books[computer]
        was_half_pulled, books.is_half_pulled = books.is_half_pulled, True
        if self._run(computer, "sync", **self._address(computer)):
            self.oracle.note_pull(computer)
            books.is_half_pulled = was_half_pulled
            self.oracle.pushed |= books.owed

    def newcomer(self, computer):
        newcomer = Workstation(self.folder, "windows", self.clock, self.apps)
        self.oracle.check_destination_is_whole(newcomer)
        shutil.rmtree(newcomer.folder)

    # Getting back

    def status(self, computer):
        self.oracle.check_status(computer)
        self.losses.check(computer)

    def restore(self, computer, named=None):
        lost, before = self.losses.lost(computer), computer.listed
        named = self.chance.random() < 0.3 if named is None else named
        if not lost:
            raise NotNow
        chats = [self._pick(lost)] if named else []
        if self._run(computer, "restore", chats=list(map(_name, chats))):
            assert not self.losses.lost(computer).intersection(chats or lost), "a lost chat did not come back"
            if self.chance.random() < 0.2 and self._run(computer, "undo"):
                assert computer.listed == before, "undo did not take a restore back"

    def exact(self, computer):
        own = [m for m in computer.chatbak.snapshots() if m.host.os == computer.system and not m.is_partial]
        before = computer.listed
        self._run(computer, "restore_exactly", snapshot=self.chance.choice(own).id)
        changed = (chat for chat in before | computer.listed if computer.listed.get(chat) != before.get(chat))
        self.losses.doubt(computer, map(self.oracle.families.get, changed))

    def undo(self, computer):
        if not computer.documents("undo"):
            raise NotNow
        self._run(computer, "undo")

    def search(self, computer):
        self._run(computer, "search", query="please")

    # Getting rid of things

    def forget(self, computer):
        chat = self._pick(self.losses.lost(computer))
        self.losses.doubt(computer, [self.oracle.families[chat]])
        self.oracle.forget(computer, chat)
        self._run(computer, "forget", chats=[_name(chat)])

    def ignore(self, computer, project=None):
        project, ignored = project or self.chance.choice(PROJECTS[1:]), self.oracle.books[computer].ignored
        self._note(project, "--undo" if project in ignored else "")
        computer.chatbak.ignore(computer.projects[project], undo=project in ignored)
        (self.oracle.stop_ignoring if project in ignored else self.oracle.ignore)(computer, project)
        self.oracle.observe(computer)

    def erase_chat(self, computer):
        chat = self._pick(known := self._known(computer))
        chats = sorted(each for each in known if self.oracle.families[each] == self.oracle.families[chat])
        self._erase(computer, chats, chats=list(map(_name, chats)))

    def erase_project(self, computer):
        if self._has_logged(computer, "undo .* at call"):  # a synced chat may be back in the other's folder
            raise NotNow
        chat = self._pick(known := self._known(computer))
        project_of = {
            each: self.oracle.markers[first].project for each, first in self.oracle.families.items()
        }
        had = self.oracle.books[computer].had | self.losses.unlisted_on(computer)
        chats = {each for each in had if project_of[each] == project_of[chat]}
        self.oracle.erased_projects.add(project_of[chat])
        # One that was forgotten goes too, unless it has been pruned.
        self._erase(computer, chats & known, chats, projects=[str(computer.projects[project_of[chat]])])

    def erase_secret(self, computer):
        owed = self.oracle.not_withheld(computer, self.oracle.books[computer].owed)
        secret = self._pick({each.marker for each in owed if each.marker.startswith("ghp_")})
        (name,) = (
            each.id for each in computer.chatbak.secrets().secrets if each.preview.endswith(secret[-4:])
        )
        self._erase(computer, [secret], secrets=[name])

    def finish_erasing(self, computer):
        if not computer.documents("erasures") or self.oracle.has_finished_erasing(computer):
            raise NotNow
        self._erase(computer, ())

    def _erase(self, computer, named, perhaps=(), **options):
        """What is `named` must go. The erasure's record tells which of the chats in `perhaps` do."""
        books, before = self.oracle.books[computer], computer.documents("erasures")

        def note_erasure():
            for name, record in computer.documents("erasures").items():
                if name not in before and not record["sightings"]:
                    recorded = {chat["id"] for chat in record["chats"]}
                    self.oracle.note_erasure(name, {*named, *(c for c in perhaps if c[1] in recorded)})

        if self._run(computer, "erase", note_erasure, **options):
            books.erased_here, books.is_half_pulled = set(computer.documents("erasures")), False
            self.has_upgraded.add(computer)
        self._unpack_again(computer)

    # Helpers

    def _has_logged(self, computer, pattern):
        return any(re.match(f"{computer}: ({pattern})", line) for line in self.log)

    def _unpack_again(self, computer):
        """After a deletion, what the snapshots gave before is no longer known."""
        self.oracle.books[computer].snapshots.clear()
        self.oracle.observe(computer)

    def _check_messages_are_saved(self, computer):
        unsaved = self.oracle.books[computer].unsaved_since
        missed = [marker for marker in unsaved if self.oracle.markers[marker].is_message]
        assert not missed, "a quick snapshot missed a message"

    def _known(self, computer):
        """Return the chats that this computer has or has saved."""
        owed = self.oracle.books[computer].owed
        own = {each.owner for each in owed if each.computer is computer}
        return (own & self.oracle.families.keys()) | computer.listed.keys()

    @staticmethod
    def _address(computer):
        return {"destination": computer.destination, "encrypt": False}


def _name(chat):
    return f"{TOOLS[chat[0]]}:{chat[1]}"
