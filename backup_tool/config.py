"""The TOML configuration file. It is optional, and so is everything in it."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, get_args

import platformdirs

from backup_tool.apps.registry import APPS
from backup_tool.errors import BadConfig, NewerFormat
from backup_tool.model.places import is_uri, is_windows_path
from backup_tool.system import durable
from backup_tool.system.machine import own_home
from backup_tool.system.own_text import encoding_of
from backup_tool.system.sharing import explain_refusal

FORMAT = 1
IfOpen = Literal["ask", "live", "wait", "skip", "fail"]


@dataclass(frozen=True)
class Policy:
    """How many snapshots to keep: the last ones, and the last of each period."""

    last: int = 0
    hourly: int = 0
    daily: int = 0
    weekly: int = 0
    monthly: int = 0


DEFAULT_POLICY = Policy(hourly=24, daily=14, weekly=8, monthly=12)


@dataclass(frozen=True)
class Config:
    """The checked settings, with defaults filled in and folders as absolute paths."""

    repo: Path | None = None
    homes: tuple[Path, ...] = ()
    roots: Mapping[str, tuple[Path, ...]] = field(default_factory=dict)
    exclude: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    include: tuple[str, ...] = ()
    reserve_mb: int | None = None
    if_open: IfOpen = "ask"
    tools: tuple[str, ...] = ()
    policy: Policy = DEFAULT_POLICY
    prunes_on_schedule: bool = True
    pushes_on_schedule: bool = True
    desktop_alerts: bool = True
    alert_command: tuple[str, ...] = ()
    model: Path | None = None


@dataclass(frozen=True)
class _Kind:
    """What a key's value must be. For a list, `accepts` is applied to each item."""

    description: str
    accepts: Callable[[Any], bool]
    is_list: bool = False


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and bool(value.strip()) and "\0" not in value


_PATHS = _Kind('a list of folders, such as ["~/portable/cursor"]', _is_text, is_list=True)
_SWITCH = _Kind("true or false", lambda value: type(value) is bool)
_COUNT = _Kind("a whole number", lambda value: type(value) is int and value >= 0)
_BULK = sorted(f"{tool}.{name}" for tool, app in APPS.items() for name in app.allow_list.bulk_names)
_KEYS = {
    "format": _Kind("a whole number", lambda value: type(value) is int and value > 0),
    "repo": _Kind("a folder in quotes", _is_text),
    "homes": _PATHS,
    "exclude": _Kind('a list of patterns, such as ["*.png"]', _is_text, is_list=True),
    "ignore": _Kind('a list of project folders, such as ["~/work/client"]', _is_text, is_list=True),
    "include": _Kind(f"a list of {', '.join(_BULK)}", lambda value: value in _BULK, is_list=True),
    "reserve_mb": _Kind("a whole number of megabytes", lambda value: type(value) is int and value >= 0),
    "snapshot.if_open": _Kind(
        f"one of {', '.join(get_args(IfOpen))}", lambda value: value in get_args(IfOpen)
    ),
    "snapshot.tools": _Kind(f"a list of {', '.join(APPS)}", lambda value: value in list(APPS), is_list=True),
    **{f"keep.{period}": _COUNT for period in vars(Policy())},
    "schedule.prune": _SWITCH,
    "schedule.push": _SWITCH,
    "alert.desktop": _SWITCH,
    "alert.command": _Kind(
        'a program and its arguments, such as ["ntfy", "publish"]', _is_text, is_list=True
    ),
    "search.model": _Kind("a folder in quotes", _is_text),
    **{f"roots.{tool}": _PATHS for tool in APPS},
}
_BACKSLASHES = "Put Windows paths in single quotes, as in 'D:\\backups'."
# These mistakes would silently name another folder. In TOML, "D:\backups" holds a backspace.
_MISTAKES_IN_PATHS = (
    (r"[\x00-\x1f]", _BACKSLASHES),
    (r"^(?:\$[\w{]|%\w+%)", "Variables are not expanded. Write the full path, or start it with ~."),
)
KEYS = [key for key in _KEYS if key != "format"]


def _own_folder(find: Callable[..., Path]) -> Path:
    own_home()  # raises if there is none: platformdirs would crash, or use a folder called `~`
    return find("chatbak", appauthor=False)


def default_config_path() -> Path:
    return _own_folder(platformdirs.user_config_path) / "config.toml"


def default_repo_path() -> Path:
    return _own_folder(platformdirs.user_data_path) / "repository"


def default_state_path() -> Path:
    return _own_folder(platformdirs.user_state_path) / "runs"


def default_schedule_path() -> Path:
    """Return the path of the one schedule that a user has, whichever configuration file it uses."""
    return default_config_path().with_name("schedule.json")


def default_cache_path() -> Path:
    return _own_folder(platformdirs.user_cache_path)


def load_config(path: Path) -> Config:
    values = read_settings(path)

    def folder(text: str) -> Path:  # a relative path starts at the file, so it means the same from anywhere
        return Path(os.path.abspath(path.parent / os.path.expanduser(text)))

    keep = {key.removeprefix("keep."): value for key, value in values.items() if key.startswith("keep.")}
    return Config(
        repo=folder(values["repo"]) if "repo" in values else None,
        homes=tuple(map(folder, values.get("homes", ()))),
        roots={tool: tuple(map(folder, values.get(f"roots.{tool}", ()))) for tool in APPS},
        exclude=tuple(values.get("exclude", ())),
        ignore=tuple(text if is_full_place(text) else str(folder(text)) for text in values.get("ignore", ())),
        include=tuple(values.get("include", ())),
        reserve_mb=values.get("reserve_mb"),
        if_open=values.get("snapshot.if_open", "ask"),
        tools=tuple(values.get("snapshot.tools", ())),
        policy=Policy(**keep) if any(keep.values()) else DEFAULT_POLICY,
        prunes_on_schedule=values.get("schedule.prune", True),
        pushes_on_schedule=values.get("schedule.push", True),
        desktop_alerts=values.get("alert.desktop", True),
        alert_command=tuple(map(os.path.expanduser, values.get("alert.command", ()))),
        model=folder(values["search.model"]) if "search.model" in values else None,
    )


def read_settings(path: Path) -> dict[str, Any]:
    """Return the checked values that the file sets, by dotted key."""
    values = _flatten(_parse(path, _read_text(path)))
    return {key: _checked(path, key, value) for key, value in values.items()}


def change_setting(path: Path, key: str, words: Sequence[str] | None) -> None:
    """Set a key from words on a command line, or unset it with None. Comments in the file stay."""
    import tomlkit

    text = _read_text(path)
    present = _flatten(_parse(path, text))
    document = tomlkit.parse(text)
    document.setdefault("format", FORMAT)
    section, _, name = key.rpartition(".")
    if words is not None:
        value = _checked(path, key, _from_words(key, words))
        table = document.setdefault(section, tomlkit.table()) if section else document
        table[name] = value
    elif key in present:  # even an unknown key can be unset, as that is how the file is repaired
        table = document[section] if section else document
        del table[name]
    else:
        _kind_of(path, key)  # raises for an unknown key
    try:
        data = tomlkit.dumps(document).encode()
    except UnicodeEncodeError as error:
        hint = "Rename the folder, or make a link to it with a plain name."
        raise BadConfig(f"{path} cannot hold a name that is not UTF-8.", hint) from error
    target = Path(os.path.realpath(path))  # it may be a link into a folder of dotfiles
    durable.make_folders(target.parent)
    durable.write_file(target, data)


def is_full_place(text: str) -> bool:
    """Say whether a project is named as it is on another system: by a URI, or a path from its root."""
    return is_uri(text) or is_windows_path(text) or (text.startswith("/") and os.name == "nt")


def _names_folders(key: str) -> bool:
    return key in ("repo", "homes", "ignore", "search.model") or key.startswith("roots.")


def _from_words(key: str, words: Sequence[str]) -> Any:
    """Convert words from a command line to the type that the key takes."""
    if _names_folders(key):
        words = [w if re.match(r"[~$%]|$", w) or is_full_place(w) else os.path.abspath(w) for w in words]
    if len(words) != 1 or (key in _KEYS and _KEYS[key].is_list):
        return list(words)
    if _KEYS.get(key) is _SWITCH:
        return {"true": True, "false": False}.get(words[0].lower(), words[0])
    return int(words[0]) if words[0].isascii() and words[0].isdecimal() else words[0]


def _read_text(path: Path) -> str:
    try:
        data = path.read_bytes()
        return data.decode(encoding_of(data)).replace("\r\n", "\n").replace("\r", "\n")
    except FileNotFoundError:
        return ""
    except OSError as error:
        raise BadConfig(*explain_refusal(f"Cannot read {path}", error, "Check its permissions.")) from error
    except UnicodeDecodeError as error:
        raise BadConfig(
            f"{path} is not UTF-8 text (byte {error.start}).", "Save it again as UTF-8."
        ) from error


def _parse(path: Path, text: str) -> dict[str, Any]:
    if not text:
        return {}
    import tomllib  # slow to import

    try:
        document = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        hint = (
            _BACKSLASHES if "\\" in text else 'Correct the file. Text goes in straight quotes, as in "live".'
        )
        raise BadConfig(f"{path} is not valid TOML: {error}.", hint) from error
    if type(version := document.get("format")) is int and version > FORMAT:
        raise NewerFormat(path, version, FORMAT)
    return document


def _flatten(document: dict[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in document.items():
        if isinstance(value, dict):
            flat |= {f"{name}.{inner}": item for inner, item in value.items()}
        else:
            flat[name] = value
    return flat


def _kind_of(path: Path, key: str) -> _Kind:
    if key in _KEYS:
        return _KEYS[key]
    import difflib

    last_names = {known.rpartition(".")[2]: known for known in KEYS} | {"repository": "repo"}
    close = difflib.get_close_matches(key.lower().rpartition(".")[2], last_names, n=1)
    hint = f"Did you mean `{last_names[close[0]]}`?" if close else f"The keys are: {', '.join(KEYS)}."
    raise BadConfig(f"Unknown key `{key}` for {path}.", hint)


def _checked(path: Path, key: str, value: Any) -> Any:
    kind = _kind_of(path, key)
    items = value if kind.is_list and isinstance(value, list) else [value]
    if key.startswith("snapshot."):
        items = [item.lower() if isinstance(item, str) else item for item in items]
    if not all(map(kind.accepts, items)):
        raise BadConfig(f"`{key}` in {path} cannot be {value!r}.", f"It must be {kind.description}.")
    for pattern, hint in _MISTAKES_IN_PATHS:
        if _names_folders(key) and any(re.search(pattern, item) for item in items):
            raise BadConfig(f"`{key}` in {path} cannot be {value!r}.", hint)
    return items if kind.is_list else items[0]
