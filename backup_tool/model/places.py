"""Paths and URIs of any operating system, as apps record a chat's project."""

import re
import unicodedata
from urllib.parse import quote, unquote, urlsplit

_WINDOWS = re.compile(r"[A-Za-z]:(?:[\\/]|$)|\\\\")
_URI = re.compile(r"[A-Za-z][\w+.-]+://")
_VERBATIM, _VERBATIM_SHARE = "\\\\?\\", "\\\\?\\UNC\\"
URI_DRIVE = re.compile(r"/[A-Za-z]:")


def is_windows_path(path: str) -> bool:
    return bool(_WINDOWS.match(path))


def is_uri(text: str) -> bool:
    return bool(_URI.match(text))


def as_verbatim(path: str) -> str:
    """Return a Windows path with the prefix that lifts the limit on length, and any other path as it is."""
    if not is_windows_path(path):
        return path
    plain = without_verbatim(path).replace("/", "\\")
    return _VERBATIM_SHARE + plain[2:] if plain.startswith("\\") else _VERBATIM + plain[0].upper() + plain[1:]


def without_verbatim(path: str) -> str:
    """Return a path as a person would write it, without the prefix that `as_verbatim` adds."""
    if path.startswith(_VERBATIM_SHARE):
        return "\\\\" + path.removeprefix(_VERBATIM_SHARE)
    return path.removeprefix(_VERBATIM)


def names_in(path: str) -> list[str]:
    if is_windows_path(path):
        path = without_verbatim(path).replace("\\", "/")
    return [name for name in path.split("/") if name]


def below(path: str, folder: str, *, any_case: bool = False) -> list[str] | None:
    """Return the names that lead from a folder to a path, or None if the path is not inside it."""
    if (is_windows_path(path), path.startswith("/")) != (is_windows_path(folder), folder.startswith("/")):
        return None

    def comparable(names: list[str]) -> list[str]:
        composed = [unicodedata.normalize("NFC", name) for name in names]
        return [name.casefold() for name in composed] if any_case or is_windows_path(path) else composed

    names, start = names_in(path), names_in(folder)
    return names[len(start) :] if comparable(names[: len(start)]) == comparable(start) else None


def comparable_path(path: str) -> str:
    """Return a path in a form that is the same however a system or an app spells it."""
    return unicodedata.normalize("NFC", without_verbatim(path)).replace("\\", "/").rstrip("/").casefold()


class Spellings:
    """Gives each Windows folder one spelling, the first that it meets. Apps differ, as in `c:` and `C:`."""

    def __init__(self) -> None:
        self._first: dict[str, str] = {}

    def of(self, project: str | None) -> str | None:
        if not (project and is_windows_path(project)):
            return project
        return self._first.setdefault(comparable_path(project), without_verbatim(project))


def uri_to_project(uri: str) -> str:
    """Return a local folder as its OS spells it, or a remote one as a URI without escapes."""
    scheme, authority, path = split_uri(uri)
    if scheme != "file":
        return unquote(uri)
    if URI_DRIVE.match(path):
        return path[1].lower() + path[2:].replace("/", "\\")
    return f"//{authority}{path}".replace("/", "\\") if authority else path


def as_editor_spells(project: str) -> str:
    """Return a path as VS Code spells it, with a drive's letter in lower case."""
    return project[0].lower() + project[1:].replace("/", "\\") if URI_DRIVE.match(f"/{project}") else project


def project_to_uri(project: str) -> str:
    """Return the URI by which VS Code knows a local or remote project."""
    scheme, is_remote, rest = project.partition("://")
    if not is_remote:
        scheme, rest = "file", as_editor_spells(project)
        if not rest.startswith("/"):
            rest = rest.replace("\\", "/")
            rest = rest[2:] if rest.startswith("//") else f"/{rest}"
    return f"{scheme}://{quote(rest, errors='surrogateescape')}"


def split_uri(uri: str) -> tuple[str, str, str]:
    """Return a URI's scheme, authority and path, without escapes."""
    try:
        parts = urlsplit(uri)
    except ValueError:
        return "", "", uri
    return parts.scheme, unquote(parts.netloc), unquote(parts.path)


def below_home(root: str, path: str) -> str:
    """Return a file's path relative to the home. A root that is elsewhere goes below `outside-home`."""
    if re.match(r"/|[A-Za-z]:", root):
        root = f"outside-home/{root.replace(':', '', 1).strip('/')}"
    return path if root == "." else f"{root}/{path}"
