"""Which files a chat read or edited, as its tool calls say.

Apps name their tools and arguments alike, so one reader serves them all: a tool's name says what it did, and
an argument's name says whether it is a path. Searching or listing a folder does not count as reading it.
"""

import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from urllib.parse import unquote

from backup_tool.library.entry import Action, FileUse
from backup_tool.library.markup import json_leaves
from backup_tool.model.chat import Chat
from backup_tool.model.message import Message, ToolCall
from backup_tool.model.places import comparable_path
from backup_tool.system import jsontext

_Uses = Iterator[tuple[str, Action]]

_NAME_PART = re.compile(r"[A-Z]?[a-z]+")
_EDITS = re.compile(r"(?:multi)?edit|write|create|replace|patch|(?:re)?appl|insert|append|delete|move|rename")
_READS = re.compile(r"read|view")
_SHELLS = re.compile(r"shell|bash|command|terminal|exec")
_PATH_KEY = re.compile(r"\w*(?:path|file|filename|uri|notebook)s?", re.IGNORECASE)
_PATH = re.compile(r"(?!(?!file:|vscode-remote:)[\w+-]{2,}://)[^\n\r\0*]{1,1000}")
_ABSOLUTE = re.compile(r"/|~/|[A-Za-z]:/")
_URI = re.compile(r"(?:file://(?:localhost)?|vscode-remote://[^/]*|file:(?=//))(/[^#?]*)")

# Copilot links to the file, Cursor's text transcripts have a line for each argument, and Cline writes tags.
_LINK_OR_LINE = re.compile(r"\]\((?P<link>[\w-]+://\S+)\)|\A\s*\w*(?:path|file): (?P<line>.+)", re.IGNORECASE)
_TAGGED = re.compile(r"<(\w+)>\s*(?:<args>\s*<file>\s*)?<path>([^<\n]+)</path>")
# A patch inside a script has its line ends escaped.
_PATCHED = re.compile(
    r"\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+?)(?=\r?$|\\n[*@+ -])", re.MULTILINE
)

_SHELL_WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|[^\s"';&|<>])+|>>?|[;&|\n]""")
_HERE_DOCUMENT = re.compile(r"""<<-?\s*["']?(\w+)["']?(.*)\n[\s\S]*?(?:^\s*\1$|\Z)""", re.MULTILINE)
_OPERAND = re.compile(r"(?![-+]|\d+$|/dev/)[^$`(){}]+")
_PROGRAMS: dict[str, Action] = {
    **dict.fromkeys(("cat", "head", "tail", "nl", "sed", "get-content"), "read"),
    **dict.fromkeys(("tee", "rm", "mv", "touch"), "edited"),
}
_LONGEST_COMMAND = 100_000


def read_uses(messages: Iterable[Message]) -> dict[str, Action]:
    """Return what was done to each path, as the chat spells it. An edit outweighs a reading."""
    found: dict[str, Action] = {}
    for message in messages:
        for path, action in _uses_in(message):
            if _PATH.fullmatch(path) and found.get(path) != "edited":
                found[path] = action
    return found


def in_project(chat: Chat, uses: Mapping[str, Action]) -> tuple[FileUse, ...]:
    """Return the files by their full paths if the chat's project is known, the edited ones first."""
    project, found = _plain(chat.project or ""), dict[str, FileUse]()
    for given, action in sorted(uses.items(), key=lambda use: use[1] != "edited"):
        path = _plain(given)
        if chat.tool == "zed":  # its paths start with the name of the project's folder
            path = path.removeprefix(f"{posixpath.basename(project)}/") if project else path
        path = _joined(project, path)
        if re.match("[A-Za-z]:|//", path):
            path = path[0].upper() + path[1:]
        found.setdefault(comparable_path(path), FileUse(_as_its_system_writes(path), action))
    return tuple(found.values())


def path_matcher(typed: str, *, anywhere: bool) -> Callable[[FileUse], bool]:
    """Return a test of whether a file is, or is in, the one that the user has named.

    A relative path that is not found from the working folder stands for any path that ends so.
    With `anywhere`, it does even if it is found.
    """
    local, plain = os.path.expanduser(typed), _plain(typed)
    is_here = plain.startswith("..") or plain == "." or (os.path.exists(local) and not anywhere)
    if not (is_here or _ABSOLUTE.match(plain) or plain == "~"):
        part = f"/{comparable_path(plain)}/"
        return lambda use: part in f"/{comparable_path(use.path)}/"
    spellings = (plain, os.path.abspath(local), os.path.realpath(local))
    starts = tuple(f"{comparable_path(spelling)}/" for spelling in spellings)
    return lambda use: f"{comparable_path(use.path)}/".startswith(starts)


def _uses_in(message: Message) -> _Uses:
    yield from ((path, "edited") for path in message.edited)
    for call in message.tools:
        yield from _uses_by(call)
    if message.role == "assistant" and "<path>" in message.text:
        for name, path in _TAGGED.findall(message.text):
            if action := _action_of(name):
                yield path.strip(), action


def _uses_by(call: ToolCall) -> _Uses:
    action = _action_of(call.name)
    if not call.input or not (action or _SHELLS.search(call.name.lower())):
        return
    leaves = json_leaves(jsontext.parse_object(call.input) or call.input)
    arguments = [(key, value) for key, value in leaves if isinstance(value, str)]
    if action and ("command", "view") in arguments:  # one tool that does both
        action = "read"
    folder = next((value for key, value in arguments if key.lower() in ("cwd", "workdir")), "")
    has_patch = "patch" in call.name.lower() or (not action and "apply_patch" in call.input)
    for key, value in arguments:
        if has_patch and (patched := _PATCHED.findall(value)):
            yield from ((_joined(folder, path.strip()), "edited") for path in patched)
        elif not action:
            if key.lower() in ("", "cmd", "command", "commands", "commandline"):
                yield from _uses_in_shell(value, folder)
        elif _PATH_KEY.fullmatch(key):
            yield value, action
        elif not key:
            yield from ((found["link"] or found["line"], action) for found in _LINK_OR_LINE.finditer(value))


def _action_of(tool_name: str) -> Action | None:
    parts = [part.lower() for part in _NAME_PART.findall(tool_name)]
    if any(map(_EDITS.match, parts)):
        return "edited"
    return "read" if any(map(_READS.match, parts)) and "lints" not in parts else None


def _uses_in_shell(script: str, folder: str) -> _Uses:
    """Yield the files of the simplest commands, as some apps have no other tool for reading."""
    command: list[str] = []
    shell_words = [*_SHELL_WORD.findall(_HERE_DOCUMENT.sub(r"\2", script[:_LONGEST_COMMAND])), ";"]
    is_target = False
    for word in shell_words:
        if word in (";", "&", "|", "\n"):
            program, *arguments = command or [""]
            paths = [_joined(folder, each) for each in arguments if _OPERAND.fullmatch(each)]
            action = _PROGRAMS.get(program.lower())
            if program == "cd" and paths:
                folder = paths[0]
            elif program == "sed":
                is_in_place = any(re.match(r"-[a-zA-Z]*i|--in-place", each) for each in arguments)
                yield from ((path, "edited" if is_in_place else "read") for path in paths[1:][-1:])
            elif action:
                yield from ((path, action) for path in paths)
            command = []
        elif not word.startswith(">"):
            unquoted = re.sub("[\"']", "", word)
            if not is_target:
                command.append(unquoted)
            elif _OPERAND.fullmatch(unquoted):
                yield _joined(folder, unquoted), "edited"
        is_target = word.startswith(">")


def _plain(path: str) -> str:
    """Return a path or a file's URI as a path with forward slashes, and without `.` and `..` inside."""
    if uri := _URI.match(path):
        path = unquote(uri[1])
    path = re.sub(r"^(?://\?)?/(?=[A-Za-z]:)", "", path.replace("\\", "/"))
    return path and posixpath.normpath(path)


def _joined(folder: str, path: str) -> str:
    path = _plain(path)
    return path if not folder or _ABSOLUTE.match(path) else _plain(f"{folder}/{path}")


def _as_its_system_writes(path: str) -> str:
    return path.replace("/", "\\") if re.match("[A-Za-z]:|//", path) else path
