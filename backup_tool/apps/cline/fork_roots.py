"""Finds the folders of Roo Code and Kilo Code, which keep Cline's tasks."""

import os
from collections.abc import Iterator
from pathlib import Path

from backup_tool.system.machine import Machine
from backup_tool.toolkit.editors import hosts_of, known_hosts
from backup_tool.toolkit.fields import text_at
from backup_tool.toolkit.settings import read_settings
from backup_tool.toolkit.vscode import GLOBAL_STORAGE

_PROFILES = "User/profiles"


def fork_roots(
    machine: Machine, tool: str, extension: str, root_folder: str, storage_setting: str
) -> Iterator[tuple[str, Path]]:
    """Yield the roots of an extension that keeps Cline's task folders, in whichever editor it runs.

    `root_folder` is below an editor's data folder. `storage_setting` is the setting that moves the tasks.
    """
    found = hosts_of(machine, extension, tool, root_folder)
    for product, folder in dict.fromkeys((*known_hosts(machine), *found)):
        yield product, folder / root_folder
        if not os.path.isdir(folder / GLOBAL_STORAGE / extension):
            continue
        # A root that takes in the editor's database has one more of those in each profile.
        if root_folder == GLOBAL_STORAGE and os.path.isdir(folder / _PROFILES):
            yield f"{product}/profiles", folder / _PROFILES
        if not machine.other_home:  # a path in the settings of another home is one of another machine
            moved = text_at(read_settings(folder / "User/settings.json"), storage_setting)
            if os.path.isabs(moved) and "\0" not in moved:
                yield product, Path(os.path.normpath(moved))
