"""Tells whether a chat is in one of some project folders, and which other chats depend on it."""

import base64
import hashlib
import os
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from itertools import accumulate

from backup_tool.model.chat import Chat
from backup_tool.model.places import is_uri, is_windows_path, names_in, uri_to_project
from backup_tool.toolkit.string_hash import utf16_units


class Projects:
    """Some project folders, each with all that is below it.

    They are compared by digest, so that a snapshot can record which it left out without naming them.
    """

    def __init__(
        self, folders: Iterable[str] = (), digests: Iterable[str] = (), *, any_case: bool = False
    ) -> None:
        self.folders, self.any_case = tuple(folders), any_case
        self.digests = frozenset(digests).union(*(self._digests_up_to(f)[-1:] for f in self.folders))
        self._verdicts: dict[str, bool] = {}

    def __bool__(self) -> bool:
        return bool(self.digests)

    def __contains__(self, place: object) -> bool:
        """Say whether a path or a file URI is one of the folders, or below one."""
        if not (self.digests and isinstance(place, str) and ("/" in place or "\\" in place)):
            return False
        if place not in self._verdicts:
            self._verdicts[place] = not self.digests.isdisjoint(self._digests_up_to(place))
        return self._verdicts[place]

    def _digests_up_to(self, place: str) -> list[str]:
        """Return the digest of each folder on the way to a place, and last its own."""
        path = unicodedata.normalize("NFC", uri_to_project(place) if is_uri(place) else place)
        if self.any_case or is_windows_path(path):
            path = path.casefold()
        names = ["" if path.startswith("/") else ".", *names_in(path)]
        return [hashlib.sha256(_encoded(each)).hexdigest()[:16] for each in accumulate(names, "{}/{}".format)]


def with_subagents(chats: Iterable[Chat], ids: Collection[str], projects: Projects) -> set[str]:
    """Return these ids, with those of the projects' chats and of the subagents that any of them started."""
    found, helpers = set(ids), dict[str, list[str]]()
    for chat in chats:
        if chat.project in projects:
            found.add(chat.id)
        if chat.parent and chat.relation != "fork":
            helpers.setdefault(chat.parent, []).append(chat.id)
    waiting = list(found)
    for chat_id in waiting:  # grows as it goes
        waiting += helpers.pop(chat_id, ())
    return set(waiting)


def needed_by_others(chats: Collection[Chat], going: Collection[str]) -> Iterator[tuple[Chat, Chat]]:
    """Yield each chat that cannot go, with the chat that stays and needs its messages."""
    candidates = {chat.id: chat for chat in chats if chat.id in going}
    staying = [chat for chat in chats if chat.id not in going]
    for chat in staying:  # grows as it goes
        for chat_id in sorted(candidates.keys() & chat.needs):
            staying.append(candidates.pop(chat_id))
            yield staying[-1], chat


def without_links(folder: str) -> str:
    return os.path.realpath(folder) if os.path.isabs(folder) else folder


def name_of(project: str) -> str:
    return "".join(names_in(project)[-1:])


def folder_names_for(project: str) -> set[str]:
    """Return the names, in lower case, that apps give to the folder in which they keep a project's data."""
    data = _encoded(project)
    sha256, md5 = hashlib.sha256(data).hexdigest(), hashlib.md5(data, usedforsecurity=False).hexdigest()
    dashed = re.sub("[^A-Za-z0-9]", "-", "".join(map(chr, utf16_units(project))))
    names = {dashed, sha256, sha256[:32], sha256[:16], md5}
    names.add(re.sub("[+/=]", "_", base64.b64encode(data).decode()))
    if "-" in (short := re.sub("-+", "-", dashed).strip("-")):  # one word could be a folder of the app's own
        names.add(short)
    return {name.lower() for name in names}


def _encoded(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")
