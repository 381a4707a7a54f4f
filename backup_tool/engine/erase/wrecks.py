"""Makes a corrupt stored database editable, by copying the rows that still read into a new one."""

from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path

import apsw

from backup_tool.engine.scratch import scratch_folder
from backup_tool.repo.blob import Blob
from backup_tool.repo.reader import Reader
from backup_tool.repo.writer import Writer
from backup_tool.sqlite.errors import check_database
from backup_tool.sqlite.salvage import Hints, Wreck
from backup_tool.sqlite.vfs import backup_pages
from backup_tool.system import durable
from backup_tool.system.stamps import sidecar


def is_editable(reader: Reader, blob: Blob) -> bool:
    """Say whether SQLite finds no fault in an image, which proves that its unused bytes may be zeroed."""
    with suppress(apsw.Error, UnicodeDecodeError), reader.database(blob) as connection:
        verdict = check_database(connection)
        return bool(blob.page_size) and verdict.could_run and not verdict.fault
    return False


def salvaged(
    reader: Reader, writer: Writer, files: Mapping[str, Blob], hints: Hints, cache: Path
) -> Blob | None:
    """Return a healthy image of a database and its sidecars, by suffix. None if no schema can be found."""
    with scratch_folder(cache) as folder:
        for suffix, blob in files.items():
            with durable.NewFile(sidecar(folder / "wreck", suffix)) as file:
                reader.extract(blob, file)
        with suppress(apsw.Error), Wreck.open(folder / "wreck", hints) as wreck:
            if wreck.has_schema:
                with closing(apsw.Connection(str(folder / "whole"))) as whole:
                    whole.execute("PRAGMA synchronous = OFF").fetchall()
                    wreck.copy_into(whole)
                    image = writer.images.store(backup_pages(whole), whole.pragma("page_size"), [])
                writer.images.forget([image])
                writer.flush()
                return image
    return None
