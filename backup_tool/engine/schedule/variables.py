"""Finds the environment variables that say where things are, for a chatbak that starts without them."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace

from backup_tool.engine.context import select_apps
from backup_tool.system.machine import Machine

_FOR_OWN_FOLDERS = ("LOCALAPPDATA", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME", "XDG_STATE_HOME")


def folder_variables(machine: Machine) -> dict[str, str | None]:
    """Return the variables that name chatbak's folders and the apps', with None for one that is not set."""
    watched = _Watched(machine.env)
    for app in select_apps():
        list(app.roots(replace(machine, env=watched)))
    folders = {name: machine.variable(name) for name in sorted(watched.asked - {""})}
    own = {name: os.environ.get(name) for name in _FOR_OWN_FOLDERS}
    return own | {name: str(folder) if folder else own.get(name) for name, folder in folders.items()}


class _Watched(Mapping[str, str]):
    """An environment that notes which variables are asked for."""

    def __init__(self, values: Mapping[str, str]) -> None:
        self._values, self.asked = values, set[str]()

    def __getitem__(self, name: str) -> str:
        self.asked.add(name)
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)
