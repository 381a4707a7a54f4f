"""Markers are words that occur nowhere else. These functions find them in bytes, with no reader's help."""

import os
import re
import shutil
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import zstandard

from tests.support.archives import decoded
from tests.support.canaries import everything_in

_MARKER = re.compile(rb"(?:mark|login)\d{5}z|ghp_[A-Za-z0-9]{36}")
_PACK = b"\x5c\x2a\x4d\x18"


def markers_in(data):
    return [found.decode() for found in _MARKER.findall(data)]


def readable_in(folder):
    """Return the markers in a folder's files and rows. Free pages and chatbak's leftovers do not count."""
    leftovers = {path for own in folder.rglob("*.chatbak-[ns]*") for path in (own, *own.rglob("*"))}
    return set(markers_in(everything_in(folder, without=leftovers)))


def in_snapshot(computer, snapshot):
    """Return the markers that `restore --to` gets out of a snapshot."""
    computer.chatbak.unpack(snapshot, folder := computer.folder / "out", tools=computer.tools)
    found = readable_in(folder)
    shutil.rmtree(folder, ignore_errors=True)
    return found


def traces_in(*folders):
    """Return a file that holds each marker in any byte, also of a pack's frames that nothing refers to."""
    paths = (Path(top, name) for folder in folders for top, _, names in os.walk(folder) for name in names)
    return {marker: path for path in paths for marker in _traces(path, path.stat().st_ctime_ns)}


@lru_cache(4000)
def _traces(path, _changed):
    data = path.read_bytes()
    if data.startswith(_PACK):
        stream, data = zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True), b""
        with suppress(zstandard.ZstdError):  # a killed run leaves half a pack
            while block := stream.read(1 << 16):
                data += block
    return set(markers_in(decoded(data)))
