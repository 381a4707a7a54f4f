"""Works out a chat's project from the paths in its tool calls. The disk is never asked about them."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from urllib.parse import unquote

from backup_tool.library.markup import json_leaves
from backup_tool.model.message import Message
from backup_tool.system import jsontext

_START = r"(?:/(?!/)|[A-Za-z]:[\\/])"
_WHOLE_PATH = re.compile(rf"{_START}[^\n\r\0]{{1,1000}}")
_PATH_IN_TEXT = re.compile(rf"""(?:^|(?<=[\s=(]))({_START}[^\s"'`;|&<>()*]+)|["']({_START}[^\n"'*]+)["']""")
_FOLDER_KEY = re.compile(r"cwd|dir|folder|root", re.IGNORECASE)
_PATH_KEY = re.compile(r"path|file|uri|target", re.IGNORECASE)
_COMMAND_KEY = re.compile(r"^$|command|cmd", re.IGNORECASE)
_SYSTEM_FOLDER = re.compile(
    r"/(?:usr|etc|bin|sbin|dev|proc|sys|lib|System|Library|Applications)(?:/|$)"
    r"|[A-Z]:/(?:Windows|Program Files)|.*/(?:site-packages|AppData|\.\.)(?:/|$)"
    r"|(?:/home/[^/]+|(?:[A-Z]:)?/Users/[^/]+|/root)/\."
)
_TOO_WIDE = re.compile(r"(?:[A-Z]:)?(?:/(?:home|Users)(?:/[^/]+)?|/root|/tmp|/var|/opt|/mnt(?:/\w)?)?")
_SUBFOLDER = re.compile(r"/(?:src|lib|tests?|docs|node_modules|\.git|\.github|\.venv)(?:/.*)?$")
_LONGEST_COMMAND = 10_000


def folder_worked_in(messages: Iterable[Message]) -> str | None:
    """Return the deepest folder that holds over two thirds of the paths in the tool calls."""
    inputs = (call.input for message in messages for call in message.tools)
    folders = [folder for text in inputs for folder in _folders_in(text) if not _SYSTEM_FOLDER.match(folder)]
    votes = Counter(parent for folder in folders for parent in _with_parents(folder))
    shared = [folder for folder, count in votes.items() if 3 * count > 2 * len(folders)]
    deepest = max(shared, key=len, default="")
    for folder in (_SUBFOLDER.sub("", deepest), deepest):
        if not _TOO_WIDE.fullmatch(folder):
            return folder if folder.startswith("/") else folder.replace("/", "\\")
    return None


def enclosing_project(known: Collection[str], folder: str) -> str:
    """Return the deepest known project that contains the folder, or else the folder itself."""
    parents = {
        parent.casefold() for parent in _with_parents(_normalised(folder)) if not _TOO_WIDE.fullmatch(parent)
    }
    return max(
        (project for project in known if _normalised(project).casefold() in parents), key=len, default=folder
    )


def _folders_in(tool_input: str) -> Iterator[str]:
    for key, value in json_leaves(jsontext.parse_object(tool_input) or tool_input):
        if isinstance(value, str):
            yield from _folders_named(key, value)


def _folders_named(key: str, value: str) -> Iterator[str]:
    if value.startswith("file://"):
        value = re.sub("^/(?=[A-Za-z]:)", "", unquote(value.removeprefix("file://")))
    if _FOLDER_KEY.search(key) and _WHOLE_PATH.fullmatch(value):
        yield _normalised(value)
    elif _PATH_KEY.search(key) and _WHOLE_PATH.fullmatch(value):
        yield _folder_of(value)
    elif _COMMAND_KEY.search(key):
        yield from (_folder_of(m[1] or m[2]) for m in _PATH_IN_TEXT.finditer(value[:_LONGEST_COMMAND]))


def _folder_of(path: str) -> str:
    """Return a path's folder. A last part with a dot in it is taken to be a file."""
    parent, _, name = _normalised(path).rpartition("/")
    return parent if "." in name else _normalised(path)


def _normalised(path: str) -> str:
    """Return a path with forward slashes, none at its end, and a capital drive letter."""
    if path.startswith("/"):
        return path.rstrip("/")
    return path[0].upper() + re.sub(r"[\\/]+", "/", path[1:]).rstrip("/")


def _with_parents(folder: str) -> Iterator[str]:
    while folder:
        yield folder
        folder = folder.rpartition("/")[0]
