"""What chatbak has promised, worked out from the steps and from bytes alone.

1. A marker that was in a snapshot can be got back, unless it was erased or forgotten.
2. No erased marker, ignored marker or credential is in anything that chatbak has written.
3. `status` does not pass while a marker is unsaved past its due time, or erased text waits to be deleted.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.reliability.model.markers import in_snapshot, traces_in
from tests.reliability.model.workstation import TOOLS

DUE_SECONDS = 7 * 86_400
"""How old a snapshot may be where no schedule is installed."""


class Marker(NamedTuple):
    """Where a marker was written. One in a store that no reader knows has no project or family."""

    app: str
    project: str | None = None
    family: str | None = None
    """The first marker of its chat, which the chat's copies have too."""
    is_message: bool = False


class Saved(NamedTuple):
    """A marker as one computer's snapshot held it. `owner` is a chat, or for all but messages a family."""

    computer: object
    owner: object
    marker: str


@dataclass
class Books:
    """What is known of one computer."""

    owed: set = field(default_factory=set)
    """What its repository must give back."""
    snapshots: dict = field(default_factory=dict)
    """The markers in each snapshot that has been unpacked since the last deletion."""
    hints: dict = field(default_factory=dict)
    """The markers that each snapshot ever had, by its first id. They only say where to look first."""
    unsaved_since: dict = field(default_factory=dict)
    ignored: set = field(default_factory=set)
    had: set = field(default_factory=set)
    """Every chat that has been on its disk."""
    read: set = field(default_factory=set)
    """The chats that were on its disk during a snapshot or `ignore`."""
    since_erased: set = field(default_factory=set)
    """The messages that were added to a chat that it knew to be erased."""
    erased_here: set = field(default_factory=set)
    """The ids of the erasures that it has carried out."""
    erased_there: set = field(default_factory=set)
    """Those that have reached its part of the destination."""
    is_half_pulled: bool = False
    has_pruned: bool = False
    """Its part may have snapshots that `erase` cannot see."""


class Oracle:
    def __init__(self, computers, clock):
        self.books, self._clock = {computer: Books() for computer in computers}, clock
        self.markers, self.families, self.prompts = {}, {}, set()
        self.holders = defaultdict(set)
        """Every chat that has had each message."""
        self.pushed = set()
        self.erasures = {}
        """The chats and secrets that each one names."""
        self.erased_projects = set()
        self.forgotten = set()
        self.credentials = set()
        self.ignored = {}
        """The markers that must never be stored, each with the computer that ignores its project."""

    # What has happened

    def observe(self, computer):
        """Take note of a computer's disk and snapshots. Return the markers of each that it just took."""
        books, taken = self.books[computer], []
        books.had.update(computer.listed)
        for chat, markers in computer.listed.items():
            self.families[chat] = self.markers[markers[0]].family
            for marker in markers:
                self.holders[marker].add(chat)
        self._excuse_orphaned_prompts(computer)
        due, erased = self.due(computer), self._named_by(self.erasures)
        for name, manifest in computer.snapshots().items():
            is_own = manifest["host"]["os"] == computer.system and manifest["reason"] != "reduced"
            if is_own and name not in books.hints:
                books.hints[name] = books.snapshots[name] = found = in_snapshot(computer, name)
                books.owed |= {each for each in due if each.marker in found}
                taken.append(found)
        self._release(lambda each: self._is_among(each, erased))
        unsaved = {each.marker for each in due} - {each.marker for each in books.owed}
        unsaved = {marker for marker in unsaved if not self.is_given_up(marker)}
        books.unsaved_since = {marker: books.unsaved_since.get(marker, self._clock()) for marker in unsaved}
        return taken

    def due(self, computer):
        """Return all on a computer's disk that a snapshot must take."""
        found = {Saved(computer, chat, m) for chat, markers in computer.listed.items() for m in markers}
        others = (m for m in computer.on_disk if m in self.markers and not self.markers[m].is_message)
        found.update(Saved(computer, self.markers[marker].family, marker) for marker in others)
        return self.not_withheld(computer, found)

    def not_withheld(self, computer, saved):
        erased, ignored = self._named_by(computer.documents("erasures")), self.books[computer].ignored
        kept = (each for each in saved if self.markers[each.marker].project not in ignored)
        return {each for each in kept if not self._is_among(each, erased)}

    def note_turn(self, computer, chat, markers):
        # The other apps' stand-ins write no times.
        if chat in self._named_by(computer.documents("erasures")) and chat[0] not in ("gemini", "pi"):
            self.books[computer].since_erased.update(markers)

    def note_erasure(self, name, named):
        self.erasures[name] = named
        for books in self.books.values():  # a chat that is erased again has nothing left to save
            books.since_erased = {marker for marker in books.since_erased if not self.holders[marker] & named}

    def note_sightings(self, computer):
        """A chat that turns up in an erased project is erased too, by a record of its own."""
        for name, record in computer.documents("erasures").items():
            if name not in self.erasures and record["sightings"]:
                ids = {chat_id for _, chat_id, _, is_inside in record["sightings"] if is_inside}
                chats = {chat for chat in self.families if chat[1] in ids}
                projects = {self.markers[self.families[chat]].project for chat in chats}
                assert projects <= self.erased_projects, "a chat of another project is erased"
                self.note_erasure(name, chats)

    def forget(self, computer, chat):
        self.forgotten.add(self.families[chat])
        self._release(lambda each: each.computer is computer and self._is_among(each, {chat}))

    def ignore(self, computer, project):
        """Older snapshots and other computers keep what they have, so this covers only what is new."""
        self.books[computer].ignored.add(project)
        self.books[computer].read.update(computer.listed)
        elsewhere = set(traces_in(computer.destination))
        for each in self.books:
            elsewhere.update(each.traces(), () if each is computer else each.on_disk)
        new = {marker for markers in computer.listed.values() for marker in markers} - elsewhere
        self.ignored |= {marker: computer for marker in new if self.markers[marker].project == project}

    def stop_ignoring(self, computer, project):
        self.books[computer].ignored.remove(project)
        self.ignored = {
            m: c for m, c in self.ignored.items() if (c, self.markers[m].project) != (computer, project)
        }

    def note_push(self, computer, *, prunes=False):
        books = self.books[computer]
        self.pushed |= books.owed
        books.has_pruned &= not prunes
        if self.has_finished_erasing(computer) and not books.has_pruned:
            books.erased_there = set(books.erased_here)

    def note_pull(self, computer):
        self.books[computer].owed |= self.pushed
        self.books[computer].is_half_pulled = False

    def has_finished_erasing(self, computer):
        books = self.books[computer]
        return books.erased_here == computer.documents("erasures").keys() and not books.is_half_pulled

    def not_recoverable(self, computer, markers):
        """Return those markers that no snapshot gives back. It unpacks no more snapshots than it must."""
        books, names = self.books[computer], list(computer.snapshots())
        missing = set(markers).difference(*(books.snapshots.get(name, ()) for name in names))
        while missing and (closed := [name for name in names if name not in books.snapshots]):
            name = max(closed, key=lambda name: len(missing & books.hints.get(name, missing)))
            books.hints[name] = books.snapshots[name] = in_snapshot(computer, name)
            missing -= books.snapshots[name]
        return missing

    def erased_by(self, erasures):
        """Return the markers that only the chats of these erasures have had, and their secrets."""
        named = self._named_by(erasures)
        spared = {family for chat, family in self.families.items() if chat not in named}

        def is_erased(name, marker):
            if marker.is_message:
                return name in named or self.holders[name] <= named
            return marker.family and marker.family not in spared

        return {name for name, marker in self.markers.items() if is_erased(name, marker)} if named else set()

    def is_given_up(self, marker):
        """Say whether the user has erased or forgotten anything that had this marker."""
        named, family = self._named_by(self.erasures), self.markers[marker].family
        return marker in named or family in self.forgotten or family in map(self.families.get, named)

    def excuse_unplaced(self, computer, chat):
        """A Cursor chat loses its project with its listing, so chatbak must have seen it before that."""
        if chat not in self.books[computer].read:
            family = self.families[chat]
            self.ignored = {m: c for m, c in self.ignored.items() if self.markers[m].family != family}

    def _excuse_orphaned_prompts(self, computer):
        """Codex's prompt history names no project, so only the chat can tell that a prompt is ignored."""
        known = self.books[computer].read | computer.listed.keys()
        for marker in self.prompts & self.ignored.keys():
            is_of_codex = self.ignored[marker] is computer and self.markers[marker].app == "codex"
            if is_of_codex and not self.holders[marker] & known:
                del self.ignored[marker]

    def _named_by(self, erasures):
        return set().union(*(self.erasures.get(name, ()) for name in erasures))

    def _is_among(self, saved, named):
        is_of_family = saved.owner and any(self.families.get(each) == saved.owner for each in named)
        return saved.marker in named or saved.owner in named or is_of_family

    def _release(self, is_released):
        for owed in (self.pushed, *(books.owed for books in self.books.values())):
            owed -= set(filter(is_released, owed))

    # The rules

    def check_nothing_is_lost(self, computer):
        lost = self.not_recoverable(computer, {each.marker for each in self.books[computer].owed})
        assert not lost, f"a saved marker is lost on {computer}: {self._describe(lost)}"

    def check_destination_is_whole(self, newcomer):
        """A new computer that pulls must get all that was pushed."""
        newcomer.chatbak.pull(newcomer.destination)
        self.books[newcomer] = Books(hints={n: m for b in self.books.values() for n, m in b.hints.items()})
        lost = self.not_recoverable(newcomer, {each.marker for each in self.pushed})
        del self.books[newcomer]
        assert not lost, f"a pushed marker is lost: {self._describe(lost)}"

    def check_nothing_has_leaked(self, computer):
        books = self.books[computer]
        here = computer.traces(), set() if books.is_half_pulled else books.erased_here
        for traces, erasures in (here, (computer.traces_at_destination(), books.erased_there)):
            for kind, markers in (
                ("a credential", self.credentials),
                ("an ignored marker", self.ignored.keys()),
                ("an erased marker", self.erased_by(erasures)),
            ):
                leaked = traces.keys() & markers
                assert not leaked, f"{kind} is in {traces[min(leaked)]}: {self._describe(leaked)}"

    def check_status(self, computer):
        """Return the status, which must own up to what is overdue."""
        status, books = computer.chatbak.status(), self.books[computer]
        if status.ok:
            excused = {gap.tool for gap in status.gaps if gap.kind != "not-understood"}
            late = {m for m, since in books.unsaved_since.items() if self._clock() - since > DUE_SECONDS}
            late |= books.since_erased & {m for markers in computer.listed.values() for m in markers}
            late = {marker for marker in late if TOOLS[self.markers[marker].app] not in excused}
            assert not late, f"status passes with a marker unsaved: {self._describe(late)}"
            traces = computer.traces() | computer.traces_at_destination()
            left = traces.keys() & self.erased_by(computer.documents("erasures"))
            assert not left, f"status passes with erased text in {traces[min(left)]}: {self._describe(left)}"
        return status

    def _describe(self, markers):
        return [(name, self.markers.get(name), self.holders.get(name)) for name in sorted(markers)[:4]]
