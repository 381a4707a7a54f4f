"""Reading and writing .tar.zst without chatbak."""

import base64
import hashlib
import io
import json
import re
import tarfile
from contextlib import suppress

import zstandard


def members(path):
    with (
        path.open("rb") as file,
        zstandard.open(file) as stream,
        tarfile.open(fileobj=stream, mode="r|") as tar,
    ):
        return {member.name: tar.extractfile(member).read() for member in tar}


def write_tar(path, files):
    """A value is a file's bytes, or the fields of its header."""
    with zstandard.open(path, "wb") as stream, tarfile.open(fileobj=stream, mode="w|") as tar:
        for name, content in files.items():
            header, data = tarfile.TarInfo(name), content if isinstance(content, bytes) else b""
            for field, value in ({"size": len(data)} if isinstance(content, bytes) else content).items():
                setattr(header, field, value)
            tar.addfile(header, io.BytesIO(data))
    return path


def snapshot_unfiltered(world, **fields):
    """Make a snapshot whose databases have every byte that the disk has, as 0.1.0 stored Cursor's."""
    file = world.folder / "unfiltered.tar.zst"
    world.snapshot()
    world.run("archive", "latest", file)
    files = members(file)
    manifest = json.loads(files["chatbak-archive.json"]) | fields
    for entry in (entry for entry in manifest["files"] if entry["page_size"]):
        data = files[entry["name"]] = (world.home / entry["name"]).read_bytes()
        entry |= {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()}
    write_tar(file, files | {"chatbak-archive.json": json.dumps(manifest).encode()})
    return world.json("import", file)["id"]


def decoded(data):
    """Return the bytes with all that is packed or encoded in them, to search for a canary."""
    found = [data]
    for start in re.finditer(re.escape(zstandard.FRAME_HEADER), data):
        with suppress(zstandard.ZstdError):
            found.append(zstandard.ZstdDecompressor().decompressobj().decompress(data[start.start() :]))
    for run in re.findall(rb"[\w+/-]{24,}", data):
        for skipped in range(4):
            letters = run[skipped:].translate(bytes.maketrans(b"-_", b"+/"))
            found.append(base64.b64decode(letters[: len(letters) // 4 * 4]))
    for run in re.findall(rb"[0-9a-f]{24,}", data):
        found += [bytes.fromhex(run[odd:][: (len(run) - odd) // 2 * 2].decode()) for odd in (0, 1)]
    return b"\n".join(found)


def holders(archive, canary):
    """Return the names of the archive's files that hold a canary in any form."""
    return [
        name for name, data in members(archive).items() if canary.encode() in name.encode() + decoded(data)
    ]
