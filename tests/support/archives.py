"""Reading and writing .tar.zst without chatbak."""

import io
import tarfile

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
