"""Caches parsed manifests, each under a hash of its file's bytes.

Every file is still read every time, so the cache hides no damage. It only saves parsing the same bytes again.
"""

import pickle
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from xxhash import xxh3_128_digest

from backup_tool.errors import ChatbakError
from backup_tool.repo.manifest import Manifest
from backup_tool.system import durable
from backup_tool.system.stamps import file_stamp

_WORTH_CACHING = 64
"""How many manifests must have been parsed before the cache is written again."""
_CHECKSUM = 16


class ManifestCache:
    """The manifests that one run has read, on top of those that an earlier run left in a file."""

    def __init__(self, path: Path | None) -> None:
        """Without a path, nothing is loaded or saved."""
        self._path, self._used = path, dict[bytes, Manifest]()
        self._known = _load(path) if path else {}

    def look_up(self, file: str) -> tuple[bytes | None, Manifest | None]:
        """Return the digest of a file if it can be read, and its manifest if that is known."""
        try:
            with open(file, "rb", buffering=0) as stream:
                digest = xxh3_128_digest(stream.read())
        except OSError:
            return None, None
        self.put(digest, manifest := self._known.get(digest))
        return digest, manifest

    def put(self, digest: bytes | None, manifest: Manifest | None) -> None:
        if digest and manifest:
            self._used[digest] = manifest

    def save(self) -> None:
        if self._path and len(self._used.keys() - self._known.keys()) >= _WORTH_CACHING:
            shared: dict[object, Any] = {}
            data = pickle.dumps({digest: _sharing(each, shared) for digest, each in self._used.items()})
            with suppress(ChatbakError, OSError):  # everything works without a cache
                durable.make_folders(self._path.parent)
                with durable.NewFile(self._path) as file:
                    file.write_all([_checksum(data), data])


def _sharing(manifest: Manifest, shared: dict[object, Any]) -> Manifest:
    """Return a manifest whose parts are the very objects that others have, so that each is loaded once."""
    tools = {}
    for tool, record in manifest.tools.items():
        if (same := shared.get(record)) is None:
            same = shared[record] = replace(record, roots=shared.setdefault(record.roots, record.roots))
        tools[tool] = same
    return replace(manifest, host=shared.setdefault(manifest.host, manifest.host), tools=tools)


def _load(path: Path) -> dict[bytes, Manifest]:
    with suppress(OSError):
        data = memoryview(path.read_bytes())
        if _checksum(data[_CHECKSUM:]) == data[:_CHECKSUM]:
            known: dict[bytes, Manifest] = pickle.loads(data[_CHECKSUM:])
            return known
    return {}


def _checksum(data: bytes | memoryview) -> bytes:
    """Hash the data with the stamps of the modules that parse manifests, as it fits only their code."""
    code = (Path(__file__).with_name(f"{name}.py").stat() for name in ("manifest", "blob", "documents"))
    return xxh3_128_digest(" ".join(map(file_stamp, code)).encode() + xxh3_128_digest(data))
