"""Which folders have moved where, and what that makes of a path or a URI."""

from collections.abc import Iterable, Sequence
from typing import Any

from backup_tool.model.places import (
    as_verbatim,
    below,
    is_uri,
    is_windows_path,
    names_in,
    project_to_uri,
    uri_to_project,
    without_verbatim,
)
from backup_tool.system.machine import Machine


class Relocation:
    """Maps old project folders to new ones, which may be of another OS. The most specific pair applies."""

    def __init__(
        self, pairs: Iterable[tuple[str, str]], machine: Machine, *, is_new_home: bool = False
    ) -> None:
        self.pairs, self.machine = list(pairs), machine
        self.is_new_home = is_new_home
        """Then a folder is another one even if its path is the same."""
        # A folder that moved into itself must not take along what is there already.
        settled = [(new, new) for old, new in self.pairs if below(new, old)]
        self._rules = sorted([*self.pairs, *settled], key=lambda pair: -len(names_in(pair[0])))

    def moved(self, place: str | None) -> str | None:
        """Return where a path or URI is now, in the same form, or None if it has not moved."""
        if not place:
            return None
        if not is_uri(place):
            return self._moved_path(place)
        path = self._moved_path(uri_to_project(place))
        return project_to_uri(path) if path else None

    def project(self, project: str | None) -> str | None:
        """Return where a `Chat.project` is now, or None if it has not moved. Such a URI has no escapes."""
        return self._moved_path(project) if project else None

    def origin(self, project: str | None) -> str | None:
        """Return where a project was, if it has already moved, as after an interrupted run."""
        return Relocation(((new, old) for old, new in self.pairs), self.machine).project(project)

    def update(self, document: Any, *fields: str) -> bool:
        """Move the places in some fields of a JSON value, and say if any changed.

        A field is its names joined by dots, where `*` is any member. It holds a place or a list of them.
        """
        changed = [self._update(document, field.split(".")) for field in fields]
        return any(changed)

    def _update(self, holder: Any, names: Sequence[str]) -> bool:
        if isinstance(holder, list):
            keys: list[Any] = list(range(len(holder)))
            rest = names
        elif isinstance(holder, dict) and names:
            keys = [key for key in holder if names[0] in ("*", key)]
            rest = names[1:]
        else:
            return False
        changed = False
        for key in keys:
            if rest or not isinstance(holder[key], str):
                changed |= self._update(holder[key], rest)
            elif place := self.moved(holder[key]):
                holder[key], changed = place, True
        return changed

    def _moved_path(self, path: str) -> str | None:
        for old, new in self._rules:
            if (rest := below(path, old, any_case=self.machine.os == "macos")) is not None:
                separator = "\\" if is_windows_path(new) else "/"
                moved = separator.join([new.rstrip(separator), *rest]) if rest else new
                if without_verbatim(path) != path:
                    moved = as_verbatim(moved)
                return moved if moved != path and old != new else None
        return None
