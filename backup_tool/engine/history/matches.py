"""What the machines tell each other so as to match projects and chats, in the documents of `matches/`.

They hold only ids and digests. A digest confirms a guess, so `erase` takes out those that no chat needs.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate

from backup_tool.engine.views.relations import reachable
from backup_tool.model.chat import Chat, ChatKey, copy_id
from backup_tool.model.places import comparable_path
from backup_tool.repo.repository import Repository, new_id
from backup_tool.system import records

FOLDER = "matches"


@dataclass(frozen=True)
class _Document:
    host: str
    sequence: int
    remotes: dict[str, str] = field(default_factory=dict)
    """The digest of each clone's git remote, by that of its folder."""
    copies: list[tuple[str, str, str]] = field(default_factory=list)
    """The tool and id of each copy, and the id of the chat that it was made from."""


class Matches:
    """Knows which remote each machine's clones have, and which chats are copies of which."""

    def __init__(self, repository: Repository) -> None:
        self._repository, documents = repository, []
        for _, fields in repository.documents(FOLDER):
            with suppress(records.InvalidRecord):
                documents.append(records.decode(_Document, fields))
        self._sequence = max((each.sequence for each in documents), default=0)
        self._remotes: defaultdict[str, dict[str, str]] = defaultdict(dict)
        self._originals: dict[ChatKey, str] = {}
        self._untold: dict[ChatKey, str] = {}
        for each in sorted(documents, key=lambda each: each.sequence):
            self._remotes[each.host] |= each.remotes
            self._originals |= {ChatKey(tool, copy): original for tool, copy, original in each.copies}

    def remote_of(self, host_id: str, folder: str) -> str | None:
        """Return the digest of the remote that a host's folder was cloned from."""
        return self._remotes[host_id].get(digest(comparable_path(folder)))

    def family_of(self, key: ChatKey) -> ChatKey:
        """Return the chat that this one is a copy of, over any number of steps, or else the chat itself."""
        originals = self._originals
        return reachable([key], lambda k: [ChatKey(k.tool, originals[k])] if k in originals else ())[-1]

    def note_copy(self, original: Chat) -> None:
        key = ChatKey(original.tool, copy_id(original))
        if key not in self._originals:
            self._originals[key] = self._untold[key] = original.id

    def find_copies(self, chats: Iterable[Chat]) -> None:
        """Note the copies among these chats that `restore` made from others among them."""
        versions = {(chat.key, chat.outline.digest_of_ids): chat for chat in chats}
        keys = {key for key, _ in versions}
        for chat in versions.values():
            if (chat.tool, copy_id(chat)) in keys:
                self.note_copy(chat)

    def publish(self, host_id: str, remotes: Mapping[str, str]) -> None:
        """Store what is new among the noted copies and this host's remotes, which are given by folder."""
        known = self._remotes[host_id]
        digests = {digest(comparable_path(folder)): digest(remote) for folder, remote in remotes.items()}
        news = dict(digests.items() - known.items())
        if news or self._untold:
            self._sequence += 1
            copies = [(*key, original) for key, original in self._untold.items()]
            document = _Document(host_id, self._sequence, news, copies)
            self._repository.write_document(FOLDER, new_id(), records.encode(document, sort=True))
            known |= news
            self._untold = {}


def digests_around(projects: Iterable[str]) -> set[str]:
    """Return the digests under which `remotes` can have the clones that these projects are in."""
    paths = (comparable_path(project).split("/") for project in projects)
    return {digest(folder) for names in paths for folder in accumulate(names, "{}/{}".format)}


def digest(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:16]
