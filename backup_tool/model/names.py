"""File names that a system refuses, or takes for one another."""

import re
import unicodedata
from collections.abc import Iterable

from xxhash import xxh3_64_hexdigest

from backup_tool.system.machine import OsName

WINDOWS_FORBIDS = re.compile(
    r'[\\:*?"<>|\x00-\x1f]|[. ]$|^(?=(?:con|prn|aux|nul|com\d|lpt\d)(?:\.|$)).', re.IGNORECASE
)
_NOT_UNICODE = re.compile("[\ud800-\udfff]")
_LONGEST = 255


class FileNames:
    """Finds usable names below one root, where the file system may ignore case or refuse characters."""

    def __init__(self, system: OsName, paths: Iterable[str]) -> None:
        self._system = system
        self._spellings: dict[str, str] = {}
        for path in paths:
            self.spelled(path)

    def spelled(self, path: str) -> str:
        """Return a path in the letter case of each folder or file that was there first."""
        if self._system == "linux":
            return path
        found = ""
        for name in path.split("/"):
            found = f"{found}/{name}" if found else name
            found = self._spellings.setdefault(unicodedata.normalize("NFC", found).casefold(), found)
        return found

    def place_for(self, path: str) -> str:
        """Return where a new file can go without replacing another. A path always gets the same answer."""
        folder, slash, name = "/".join(map(self._legal, path.split("/"))).rpartition("/")
        if not self.spelled(folder + slash + name).endswith(name):
            name = _marked(name, path)
        return self.spelled(folder + slash + name)

    def _legal(self, name: str) -> str:
        if name in (".", ".."):  # no name at all, which the applier refuses
            return name
        if self._system == "windows":
            name = WINDOWS_FORBIDS.sub(_escaped, name)
        if self._system != "linux":
            name = _NOT_UNICODE.sub(_escaped, name)
        length = len(name.encode("utf-8", "replace")) if self._system == "linux" else len(name)
        return name if length <= _LONGEST else _marked(name, name)


def _escaped(match: re.Match[str]) -> str:
    return f"%{ord(match[0]):02X}"


def _marked(name: str, original: str) -> str:
    stem, dot, extension = name.rpartition(".") if "." in name[-10:] else (name, "", "")
    return f"{stem[:50]}~{xxh3_64_hexdigest(ascii(original).encode())[:8]}{dot}{extension}"
