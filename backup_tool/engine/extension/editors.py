"""Finds the command line of each editor, which is what installs an extension."""

import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from backup_tool.errors import NotFound
from backup_tool.system.machine import Machine

OTHER_WAYS = (
    "Give the path of its command line to --editor, or write a file with --to chatbak.vsix and choose it "
    "in the editor under `Extensions: Install from VSIX`."
)


@dataclass(frozen=True)
class Editor:
    """An editor's names: that of its command, the one that people use, and those of its folders."""

    name: str
    title: str
    on_macos: str = ""
    on_windows: str = ""


_EDITORS = (
    Editor("cursor", "Cursor", "Cursor.app", "cursor"),
    Editor("code", "VS Code", "Visual Studio Code.app", "Microsoft VS Code"),
    Editor(
        "code-insiders", "VS Code Insiders", "Visual Studio Code - Insiders.app", "Microsoft VS Code Insiders"
    ),
    Editor("code-oss", "Code - OSS"),
    Editor("codium", "VSCodium", "VSCodium.app", "VSCodium"),
    Editor("windsurf", "Windsurf", "Windsurf.app", "Windsurf"),
    Editor("kiro", "Kiro", "Kiro.app", "Kiro"),
    Editor("antigravity", "Antigravity", "Antigravity.app", "Antigravity"),
    Editor("trae", "Trae", "Trae.app", "Trae"),
    Editor("code-server", "code-server"),
)


def find_editors(machine: Machine, names: Sequence[str] = ()) -> dict[str, Editor]:
    """Return by their programs the editors that are installed, or the named ones. A name may be a path."""
    found = {}
    for editor in [_called(name) for name in names] or _EDITORS:
        if program := next(_programs(editor, machine), None):
            found[program] = editor
        elif names:
            raise NotFound(f"The command line of {editor.title} was not found.", OTHER_WAYS)
    return found


def _called(name: str) -> Editor:
    def spelled(text: str) -> str:
        return text.casefold().replace(" ", "").replace("-", "")

    known = (editor for editor in _EDITORS if spelled(name) in (spelled(editor.name), spelled(editor.title)))
    return next(known, Editor(os.path.expanduser(name), name))


def _programs(editor: Editor, machine: Machine) -> Iterator[str]:
    """Yield the editor's programs. Its own folder comes first, since forks also put a `code` on the PATH."""
    if machine.os == "macos" and editor.on_macos:
        for folder in (machine.home / "Applications", Path("/Applications")):
            programs = folder / editor.on_macos / "Contents/Resources/app/bin"
            yield from map(str, filter(os.path.isfile, (programs / editor.name, programs / "code")))
    if machine.os == "windows" and editor.on_windows:
        local = machine.variable("LOCALAPPDATA") or machine.home / "AppData/Local"
        for folder in filter(None, (local / "Programs", machine.variable("PROGRAMFILES"))):
            places = (folder / editor.on_windows / below for below in ("bin", "resources/app/bin"))
            yield from map(str, filter(os.path.isfile, (place / f"{editor.name}.cmd" for place in places)))
    if on_path := shutil.which(editor.name):
        yield os.path.abspath(on_path)
