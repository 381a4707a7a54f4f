"""The editors of the VS Code family as hosts of extensions: where each keeps data, and when it runs."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from backup_tool.model.stores import OwnFolder, Root, Rule, no_chats, of_other_apps
from backup_tool.system.machine import Machine
from backup_tool.system.processes import Process
from backup_tool.toolkit.vscode import GLOBAL_STORAGE, WORKSPACES, data_folders

_NAME = r"[^/\\:\0]*[^/\\:\0. ]"
"""One folder's name. To Windows, a colon names a drive, and dots and spaces at the end count for nothing."""
_PLAIN_NAME = re.compile(_NAME)
_SERVER = r"\.[^/\\:\0]+-server[^/\\:\0]*"
_OF_DESKTOP = re.compile(rf"(?:^|/)(?:\.config|Library/Application Support|AppData/Roaming)/{_NAME}$")
_IN_HOME = re.compile(rf"(?:^|/)({_SERVER}/data|\.local/share/{_NAME}|\.var/app/{_NAME}/config/{_NAME})$")
_ASKS_FOR_CONSENT = ("AddressBook", "com.apple.")
"""A look into these makes macOS ask the user for access."""
_DATA_FOLDER_OPTION = re.compile(r"--user-data-dir=(.+?)(?: --|$)")
_STORAGES = (GLOBAL_STORAGE, f"{WORKSPACES}/*", "User/profiles/*/globalStorage")


@dataclass(frozen=True)
class Editor:
    """An editor that is known by name, so that its folders count even before it has any chat."""

    product: str
    """The name of its data folder."""
    programs: str
    """A pattern for what its main process is called, in lower case and without `.exe`."""
    servers: tuple[str, ...] = ()
    """Its folders in the home of a machine that it reaches by SSH, WSL or a container."""
    flatpak: str | None = None

    def folders(self, machine: Machine) -> list[Path]:
        """Return every place where this editor may keep its `User` folder."""
        folders = [*data_folders(machine, self.product)]
        folders += (machine.home / server / "data" for server in self.servers)
        if self.flatpak and (machine.os == "linux" or machine.any_layout):
            folders.append(machine.home / ".var/app" / self.flatpak / "config" / self.product)
        return folders

    def runs_as(self, process: Process) -> bool:
        # A server's folder may end in its version, and its script may have just its name.
        folders = [rf"/{re.escape(server)}(-\d[^/]*)?(/|$)" for server in self.servers]
        if any(re.search(folder, path) for folder in folders for path in _program_and_script(process)):
            return True
        # On macOS, many builds call their program Electron.
        bundle = re.search(r"([^/]+)\.app/contents/macos/electron$", process.program.lower())
        names = {bundle[1]} if bundle else {name.removesuffix(".exe") for name in process.names}
        return any(re.fullmatch(self.programs, name) for name in names)


class _BrowserEditor(Editor):
    def folders(self, machine: Machine) -> list[Path]:
        return [folder / self.product for folder in _data_homes(machine)]


EDITORS = {
    editor.product: editor
    for editor in (
        Editor("Code", "(visual studio )?code", (".vscode-server",), "com.visualstudio.code"),
        Editor(
            "Code - Insiders",
            "(visual studio )?code ?- ?insiders",
            (".vscode-server-insiders",),
            "com.visualstudio.code.insiders",
        ),
        Editor("Code - OSS", "code ?- ?oss", flatpak="com.visualstudio.code-oss"),
        Editor("VSCodium", "(vs)?codium", (".vscodium-server",), "com.vscodium.codium"),
        Editor("Cursor", r"cursor(-bin|.*\.appimage)?", (".cursor-server",)),
        Editor("Windsurf", "windsurf", (".windsurf-server",)),
        Editor("Kiro", "kiro", (".kiro-server",)),
        Editor("Antigravity", "antigravity", (".antigravity-server",)),
        Editor("Trae", "trae", (".trae-server",)),
        _BrowserEditor("code-server", "code-server", ("code-server",)),
    )
}


def user_folder_rules(*extensions: str) -> list[Rule]:
    """Return the rules for the rest of an editor's own `User` folder, with only these extensions' folders."""
    return [
        *no_chats("User/History", "User/sync", f"{WORKSPACES}/*/chatEditingSessions"),
        *of_other_apps(*(f"{storage}/state.vscdb*" for storage in _STORAGES)),
        *(OwnFolder(f"{storage}/{extension}/**") for storage in _STORAGES for extension in extensions),
        *of_other_apps(*(f"{storage}/*.*/**" for storage in _STORAGES)),
        OwnFolder("User/**"),
    ]


def known_hosts(machine: Machine) -> Iterator[tuple[str, Path]]:
    """Yield the product and each possible data folder of the editors that are known by name."""
    for product, editor in EDITORS.items():
        yield from ((product, folder) for folder in editor.folders(machine))


def hosts_of(machine: Machine, extension: str, tool: str, root_folder: str) -> Iterator[tuple[str, Path]]:
    """Yield the product and the data folder of every editor in which an extension has kept data.

    They are told by their shape, whatever they are called. One whose folder is gone is known from the
    snapshots that have a root of `tool` in it, at `root_folder`.
    """
    found = [path for path in _candidates(machine) if os.path.isdir(path / GLOBAL_STORAGE / extension)]
    ending = f"/{root_folder}" if root_folder else ""
    for key in sorted(machine.saved_roots.get(tool, ())):
        if key.endswith(ending):
            found += _places_now(machine, key.removesuffix(ending))
    products = {folder: product for product, folder in reversed(list(known_hosts(machine)))} if found else {}
    for folder in found:
        name = folder.parent.name if folder.name == "data" else folder.name
        yield products.get(folder, name), folder


def processes_of_host(root: Root, running: Sequence[Process]) -> list[Process]:
    """Return the processes of the editor that has a root. One that the user named may be any editor's."""
    product = root.role.partition("/")[0]
    if product == "extra":
        return [process for process in running if is_known_editor(process)]
    if product in EDITORS:
        return [process for process in running if EDITORS[product].runs_as(process)]
    editor = _editor_called(product)
    folders = [folder for folder in (root.path, *root.path.parents) if folder.name == product][:1]
    locking = [process for folder in folders for process in lock_holders(folder, running)]
    return [
        process
        for process in running
        if editor.runs_as(process) or process in locking or _data_folder_of(process) in folders
    ]


def runs_in_a_browser(root: Root) -> bool:
    """Say whether a root's editor keeps its state in the user's browser, and reads no `state.vscdb`."""
    return root.role.partition("/")[0] in ("code-server", ".openvscode-server")


def is_known_editor(process: Process) -> bool:
    return any(editor.runs_as(process) for editor in EDITORS.values())


def may_run_extension(process: Process, extensions: Iterable[str]) -> bool:
    """Say whether a process is of a known editor, or of any other that has one of these extensions."""
    if is_known_editor(process):
        return True
    server = re.match(rf".*/{_SERVER}/", process.program)
    folder = Path(server[0], "data") if server else _data_folder_of(process)
    return folder is not None and any(os.path.isdir(folder / GLOBAL_STORAGE / name) for name in extensions)


def lock_holders(data_folder: Path, running: Sequence[Process]) -> list[Process]:
    """Return the process that an editor's lock file names, if it still runs."""
    lock = data_folder / "code.lock"
    with suppress(OSError, ValueError):
        pid, written = int(lock.read_bytes()), lock.stat().st_mtime
        # A process that started after the lock was written only has a recycled id.
        return [process for process in running if process.pid == pid and process.started <= written + 2]
    return []


def _editor_called(product: str) -> Editor:
    """Guess an editor's programs from its folder's name. They may go by its first word alone."""
    words = [re.escape(word) for word in re.findall(r"[^\s_.-]+", product.lower())]
    programs = f"{words[0]}(?:[ _-]*{'[ _-]*'.join(words[1:])})?" if words else "(?!)"
    if "server" in words:
        return Editor(product, re.escape(product.lower()), (product.lower(),))
    return Editor(product, programs)


def _program_and_script(process: Process) -> list[str]:
    is_node = bool(process.names & {"node", "node.exe", "nodejs"})
    scripts = process.args[1:2] if is_node else ()
    return [path.replace("\\", "/").lower() for path in (process.program, *scripts)]


def _data_folder_of(process: Process) -> Path | None:
    """Return the data folder that Electron names to each of its helper processes."""
    match = next(filter(None, map(_DATA_FOLDER_OPTION.search, process.args)), None)
    return Path(match[1]) if match else None


def _data_homes(machine: Machine) -> list[Path]:
    return list(filter(None, (machine.variable("XDG_DATA_HOME"), machine.home / ".local/share")))


def _candidates(machine: Machine) -> Iterator[Path]:
    """Yield every folder that could be an editor's data folder."""
    flatpaks = (folder / "config" for folder in _children(machine.home / ".var/app"))
    for parent in (*machine.settings_folders(), *_data_homes(machine), *flatpaks):
        yield from _children(parent)
    yield from (folder / "data" for folder in _children(machine.home) if re.fullmatch(_SERVER, folder.name))


def _children(folder: Path) -> list[Path]:
    try:
        return [
            folder / name for name in sorted(os.listdir(folder)) if not name.startswith(_ASKS_FOR_CONSENT)
        ]
    except (OSError, ValueError):
        return []


def _places_now(machine: Machine, key: str) -> list[Path]:
    """Return where a data folder that a snapshot names, perhaps of another OS, is on this machine.

    A name of any other shape gives nothing, so a snapshot cannot make chatbak write just anywhere.
    """
    folder = machine.home / key
    if not _PLAIN_NAME.fullmatch(folder.name):
        return []
    if _OF_DESKTOP.search(key) or folder.parent in machine.settings_folders():
        return [parent / folder.name for parent in machine.settings_folders()]
    if folder.parent in _data_homes(machine):
        return [folder]
    match = _IN_HOME.search(key)
    return [machine.home / match[1]] if match else []
