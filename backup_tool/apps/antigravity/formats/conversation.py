"""One product's copy of a chat. People and upgrades copy chats between products, so there can be several."""

import re
from contextlib import suppress
from functools import cached_property

from backup_tool.apps.antigravity.formats.logs import FULL_LOG, SHORT_LOGS, StepLog
from backup_tool.apps.antigravity.formats.products import Product
from backup_tool.apps.antigravity.formats.steps import StepFacts, StepsDatabase, StepSource
from backup_tool.apps.antigravity.formats.summary import Summary
from backup_tool.errors import Unreadable
from backup_tool.model.chat import Store
from backup_tool.model.message import Tally
from backup_tool.system import jsontext
from backup_tool.toolkit import encrypted

_RENAMED = re.compile(r'(?:^|\s)title\s*:\s*("(?:[^"\\\n]|\\.)*")')
_DATABASE, _ENCRYPTED = "a database", "an encrypted file"
"""Their hashes are in stored outlines, so they never change."""


class ConversationCopy:
    """The files that one product has of a chat, which may be none."""

    def __init__(self, product: Product, chat_id: str) -> None:
        self.product, self.id, self.tree = product, chat_id, product.tree
        self.paths = product.files.get(chat_id, [])
        self.resumed_from = product.conversation_paths(chat_id)
        databases = [path for path in self.resumed_from if path.endswith(".db")]
        self.database = StepsDatabase(self.tree, databases[0]) if databases else None
        self.encrypted = next((path for path in self.resumed_from if path.endswith(".pb")), None)
        found = (self._log(FULL_LOG), self.database, *map(self._log, SHORT_LOGS))
        self.sources: dict[str, StepSource] = {source.path: source for source in found if source}
        """The files that its messages can be read from, by path, the most detailed first."""

    @property
    def store(self) -> Store | None:
        """Its main file or, failing that, a list that names it. None if nothing shows that it existed."""
        if paths := [*self.resumed_from, *self.sources, *filter(_is_in_brain, self.paths)]:
            return self.tree.store(paths[0])
        return next((each.store for each in self.product.lists_in_use if self.id in each.summaries), None)

    @cached_property
    def fullest(self) -> StepSource | None:
        return max(self.sources.values(), key=lambda source: len(source.ids), default=None)

    @cached_property
    def facts(self) -> StepFacts:
        # The app resumes from the database, so a whole log does not make up for steps that it lacks.
        source = self.database or self.fullest
        return source.facts if source else StepFacts()

    @property
    def tally(self) -> Tally:
        return self.facts.tally

    @property
    def listings(self) -> list[Summary]:
        return [chat_list.summaries[self.id] for chat_list in self.product.lists_naming(self.id)]

    @cached_property
    def summary(self) -> Summary:
        times = Summary(created=self.tally.first_time, updated=self.tally.last_time)
        return Summary.merged([Summary(title=self._typed_title()), *self.listings, self.facts.summary, times])

    @property
    def damage(self) -> str | None:
        if self.encrypted and not self.database and self.is_blank:
            return "its encrypted file is blank"
        damage = self.facts.damage  # reading it is what finds corruption
        if self.database and self.database.path in self.tree.corrupt:
            return "its database is corrupt"
        if not damage and self.database and not self.database.ids and self.fullest and self.fullest.ids:
            return "its database has none of the messages that its log has"
        return damage

    @property
    def is_blank(self) -> bool:
        """Whether its encrypted file starts with zeros, as one does that a crash has wiped."""
        return self.encrypted not in self.tree.unread and not any(self._head)

    def parts(self) -> tuple[set[str], set[str]]:
        """Return the parts that it has besides messages, and those it lacks that it may have had earlier."""
        if self.database:
            return {_DATABASE}, set()
        if not self.encrypted:
            return set(), set()
        if self.is_blank:
            return set(), {_DATABASE, _ENCRYPTED}
        has, lacks = encrypted.size_marks(self._head, self.tree.files[self.encrypted].size)
        return has | {_ENCRYPTED}, lacks | {_DATABASE}

    @cached_property
    def _head(self) -> bytes:
        return self._start_of(self.encrypted, encrypted.HEAD)

    def _typed_title(self) -> str:
        """Return the title that the user gave it, from its annotations."""
        path = next((path for path in self.paths if path.endswith(".pbtxt") and not _is_in_brain(path)), None)
        match = _RENAMED.search(jsontext.decode(self._start_of(path, 64 << 10)))
        if match is None:
            return ""
        try:
            return str(jsontext.loads(match[1]))
        except ValueError:  # an escape that protobuf's text format has and JSON lacks
            return match[1][1:-1]

    def _start_of(self, path: str | None, size: int) -> bytes:
        if path:
            with suppress(Unreadable), self.tree.open(path) as stream:
                return stream.read(size)
        return b""

    def _log(self, name: str) -> StepLog | None:
        ending = f"/{self.id}/.system_generated/logs/{name}"
        return next((StepLog(self.tree, path) for path in self.paths if path.lower().endswith(ending)), None)


def _is_in_brain(path: str) -> bool:
    return path.split("/")[1] == "brain"
