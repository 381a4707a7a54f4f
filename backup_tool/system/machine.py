"""Describes the computer and home folder that chatbak works on."""

import hashlib
import os
import re
import sys
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

from backup_tool.errors import NotFound
from backup_tool.system.processes import Process, running_processes

OsName = Literal["linux", "macos", "windows"]
_ALL_SYSTEMS: tuple[OsName, ...] = ("linux", "macos", "windows")
_PLATFORMS: dict[str, OsName] = {"darwin": "macos", "win32": "windows"}
_SETTINGS_FOLDERS = {"linux": ".config", "macos": "Library/Application Support", "windows": "AppData/Roaming"}
_SETTINGS_VARIABLES = {"linux": "XDG_CONFIG_HOME", "windows": "APPDATA"}
_Stat = Callable[[str], os.stat_result]
_stat: _Stat = os.stat  # in `Machine`, the name `os` is a field


@dataclass(frozen=True)
class Machine:
    """A computer and one home folder on it. It is a plain value, so that any OS can be tested anywhere."""

    os: OsName
    home: Path
    id: str
    name: str
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    any_layout: bool = False
    """The home was named by the user, so it may come from any OS."""
    other_home: bool = False
    """The home is not that of the user who runs chatbak."""
    clock: Callable[[], float] = time.time
    processes: Callable[[], Sequence[Process]] = running_processes
    stat: _Stat = _stat
    """Used for the user's project folders."""
    saved_roots: Mapping[str, Collection[str]] = field(default_factory=dict, repr=False, compare=False)
    """By tool, the keys of the folders that snapshots have found, which may be gone by now."""

    @classmethod
    def detect(cls, home: Path | None = None) -> Self:
        import socket

        system = _PLATFORMS.get(sys.platform, "linux")
        own, name = Path(os.path.realpath(own_home())), socket.gethostname().split(".")[0]
        identity = _machine_id() or name
        if home is None:
            return cls(system, own, identity, name, dict(os.environ))
        chosen = Path(os.path.realpath(os.path.expanduser(home)))
        if not os.path.isdir(chosen):
            raise NotFound(f"The home folder {home} does not exist.", "Check --home, and connect its drive.")
        with suppress(OSError):  # realpath does not see through macOS's letter cases and firmlinks
            if chosen.stat().st_ino and chosen.samefile(own):
                chosen = own
        return cls(system, chosen, identity, name, any_layout=True, other_home=chosen != own)

    @cached_property
    def host_id(self) -> str:
        """An id for this home folder on this computer."""
        return hashlib.sha256(os.fsencode(f"{self.id}\0{os.path.normcase(self.home)}")).hexdigest()[:16]

    def now_ms(self) -> int:
        return int(self.clock() * 1000)

    def exists(self, project: str) -> bool:
        """Say whether a project folder exists. One that denies access counts as existing."""
        try:
            self.stat(project)
        except (OSError, ValueError) as error:
            return isinstance(error, PermissionError)
        return True

    def layout_of(self, path: Path) -> OsName:
        """Return the OS whose programs keep their data at this path."""
        if self.any_layout:
            for name in _ALL_SYSTEMS:
                if path.is_relative_to(self.home / _SETTINGS_FOLDERS[name]):
                    return name
        return self.os

    @property
    def home_layout(self) -> OsName:
        """The OS that the home is laid out for. Linux is tried last, as every OS may have `.config`."""
        if self.any_layout:
            for name in ("macos", "windows", "linux"):
                if os.path.isdir(self.home / _SETTINGS_FOLDERS[name]):
                    return name
        return self.os

    @property
    def file_name_rules(self) -> OsName:
        """The OS whose rules a new file's name must obey: the stricter of this one and the home's."""
        return max(self.os, self.home_layout, key=("linux", "macos", "windows").index)

    def variable(self, name: str) -> Path | None:
        """Return the folder that an environment variable names. A blank value counts as unset."""
        value = self.env.get(name, "").strip()
        if value == "~" or value.startswith(("~/", "~\\")):
            return self.home / value[2:]
        return Path(os.path.abspath(value)) if value else None

    def settings_folders(self) -> list[Path]:
        """Return the folders in which desktop programs keep their data, the current one first."""
        systems = [self.os]
        if self.any_layout:
            systems += [name for name in _ALL_SYSTEMS if name != self.os]
        folders = [self.home / _SETTINGS_FOLDERS[name] for name in systems]
        if self.os in _SETTINGS_VARIABLES and (override := self.variable(_SETTINGS_VARIABLES[self.os])):
            folders.insert(0, override)
        return folders


def own_home() -> Path:
    """Return the home of the user who runs chatbak. A container or a service may have none."""
    home = Path(os.path.expanduser("~"))
    if not home.is_absolute():
        variable = "USERPROFILE" if sys.platform == "win32" else "HOME"
        raise NotFound("Your home folder is not known.", f"Set {variable} to its full path.")
    return home


def set_variables(variables: Mapping[str, str | None]) -> None:
    """Give this process these environment variables, and unset those that have no value."""
    for name, value in variables.items():
        if value:
            os.environ[name] = value
        else:
            os.environ.pop(name, None)


def is_microsoft_store_python() -> bool:
    """Say whether this is the Microsoft Store's Python, which redirects what it writes under AppData."""
    return re.search(r"WindowsApps.PythonSoftwareFoundation\.Python\.3", sys.base_prefix) is not None


def user_id() -> int:
    if sys.platform == "win32":
        return 0
    return os.getuid()


def _machine_id() -> str:
    if sys.platform == "win32":
        import winreg

        access = winreg.KEY_READ | winreg.KEY_WOW64_64KEY
        key_path = r"SOFTWARE\Microsoft\Cryptography"
        with suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, key_path, access=access) as key:
            return str(winreg.QueryValueEx(key, "MachineGuid")[0])
    if sys.platform == "darwin":
        import subprocess

        command = ["/usr/sbin/ioreg", "-rd1", "-c", "IOPlatformExpertDevice"]
        # No time limit: a throttled night run that gave up would become another host, with no history.
        with suppress(OSError, subprocess.SubprocessError):
            listing = subprocess.run(command, capture_output=True, check=True).stdout
            if match := re.search(rb'"IOPlatformUUID" = "([\w-]+)"', listing):
                return match[1].decode()
    for path in ("/etc/machine-id", "/var/lib/dbus/machine-id"):
        with suppress(OSError):
            if match := re.search(rb"\w+", Path(path).read_bytes()):
                return match[0].decode()
    return ""
