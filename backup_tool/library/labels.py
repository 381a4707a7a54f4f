"""Nicknames and tags.

Each edit is a new document that holds only what changed, so the documents of several machines can be put
into one folder. Replaying them in order gives every machine the same result.
"""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence

from backup_tool.errors import BadUsage
from backup_tool.model.chat import ChatKey
from backup_tool.repo.repository import Repository, new_id
from backup_tool.system.jsontext import Json
from backup_tool.system.times import to_iso

FOLDER = "labels"
_LONGEST = 100
_SIGNS = "-_.+#/@:"


class Labels:
    """The nicknames and tags in a repository. Each change is saved at once."""

    def __init__(self, repository: Repository | None) -> None:
        self._repository, self._order = repository, 0
        self._tags: defaultdict[ChatKey, set[str]] = defaultdict(set)
        self._claims: dict[ChatKey, str] = {}
        """The nickname that each chat was given, the earliest first."""
        documents = repository.documents(FOLDER) if repository else ()
        for _, fields in sorted(documents, key=lambda document: (document[1]["order"], document[0])):
            self._order = fields["order"]
            self._apply(fields["chats"])
        self.nicknames = _without_clashes(self._claims)

    def tags_of(self, key: ChatKey) -> tuple[str, ...]:
        return tuple(sorted(self._tags.get(key, ())))

    def all_tags(self) -> list[str]:
        return sorted(set().union(*self._tags.values()))

    def holder_of(self, nickname: str) -> ChatKey | None:
        wanted = _as_one_word(nickname).casefold()
        return next((key for key, name in self.nicknames.items() if name.casefold() == wanted), None)

    def expand(self, names: Iterable[str]) -> tuple[str, ...]:
        """Return these names of chats with each nickname replaced by `tool:id`."""
        return tuple(str(self.holder_of(name) or name) for name in names)

    def set_nickname(self, key: ChatKey, nickname: str | None, now: int) -> None:
        if nickname == self.nicknames.get(key):
            return
        # A nickname that was numbered because of a clash must keep its number when the clash ends.
        kept = {other: name for other, name in self.nicknames.items() if name != self._claims[other]}
        changes = kept | {key: nickname}
        self._record([{"tool": k.tool, "id": k.id, "nickname": name} for k, name in changes.items()], now)

    def set_tags(
        self, keys: Iterable[ChatKey], tags: Sequence[str], now: int, *, present: bool
    ) -> list[ChatKey]:
        """Add the tags, or remove them if not `present`. Return the chats that changed."""
        changes = {key: [tag for tag in tags if (tag in self._tags[key]) != present] for key in keys}
        verb = "add_tags" if present else "remove_tags"
        if chats := [{"tool": key.tool, "id": key.id, verb: some} for key, some in changes.items() if some]:
            self._record(chats, now)
        return [key for key, some in changes.items() if some]

    def _record(self, chats: list[Json], now: int) -> None:
        assert self._repository
        # Edits are ordered by time, but a new one comes after all known ones even if the clock is behind.
        self._order = max(now, self._order + 1)
        fields = {"created": to_iso(now), "order": self._order, "chats": chats}
        self._repository.write_document(FOLDER, new_id(), fields)
        self._apply(chats)
        self.nicknames = _without_clashes(self._claims)

    def _apply(self, chats: Iterable[Json]) -> None:
        for change in chats:
            key = ChatKey(change["tool"], change["id"])
            self._tags[key].update(change.get("add_tags", ()))
            self._tags[key].difference_update(change.get("remove_tags", ()))
            if "nickname" in change:
                self._claims.pop(key, None)
                if change["nickname"]:
                    self._claims[key] = change["nickname"]


def as_nickname(text: str) -> str:
    return _checked(_as_one_word(text), "nickname")


def as_tag(text: str) -> str:
    return _checked(_as_one_word(text.strip().removeprefix("#")).lower(), "tag")


def _as_one_word(text: str) -> str:
    """Join a text into one word, which needs no quotes in a shell."""
    return "-".join(unicodedata.normalize("NFC", text).split())


def _checked(word: str, kind: str) -> str:
    is_plain = all(letter in _SIGNS or unicodedata.category(letter)[0] in "LMN" for letter in word)
    if not (is_plain and word[:1].isalnum() and len(word) <= _LONGEST):
        raise BadUsage(
            f"{word[: 2 * _LONGEST]!r} cannot be a {kind}.",
            f"Use up to {_LONGEST} letters, digits and {' '.join(_SIGNS)}, with a letter or digit first.",
        )
    return word


def _without_clashes(claims: dict[ChatKey, str]) -> dict[ChatKey, str]:
    """Make the nicknames unique. If two machines gave one to two chats, the later gets a number."""
    claimed, given, names = {name.casefold() for name in claims.values()}, set(), {}
    for key, claim in claims.items():
        name, number = claim, 1
        while name.casefold() in given or (number > 1 and name.casefold() in claimed):
            number += 1
            name = f"{claim}-{number}"
        given.add(name.casefold())
        names[key] = name
    return names
