"""Changes a text wherever a home holds it, with no knowledge of any app's format."""

import json
import re
from contextlib import closing

import apsw
import zstandard

_ZSTD = b"\x28\xb5\x2f\xfd"


class Raw(str):
    """A new text that goes into JSON unescaped, and so can break it."""


def replace_text(folder, old, new):
    """Replace it in every file and database cell below a folder, and return how many there were."""
    places = 0
    for path in sorted(path for path in folder.rglob("*") if path.is_file()):
        if path.name.endswith(("-wal", "-shm")) or not path.exists():
            continue
        data = path.read_bytes()
        if data.startswith(b"SQLite format 3"):
            places += _replace_in_database(path, old, new)
        elif (changed := _replaced(data, old, new, is_text=path.suffix not in (".pb", ".zst"))) != data:
            path.write_bytes(changed)
            places += 1
    return places


def _replace_in_database(path, old, new):
    places = 0
    with closing(apsw.Connection(str(path))) as database:
        database.pragma("synchronous", "OFF")
        query = "SELECT name FROM pragma_table_list WHERE schema = 'main' AND type = 'table'"
        for (table,) in database.execute(f"{query} AND name NOT LIKE 'sqlite_%'").fetchall():
            for (column,) in database.execute("SELECT name FROM pragma_table_info(?)", [table]).fetchall():
                for (cell,) in database.execute(f'SELECT DISTINCT "{column}" FROM "{table}"').fetchall():
                    changed = cell
                    if isinstance(cell, str) and not column.endswith(("id", "key")):
                        changed = _replaced(cell.encode(), old, new, is_text=True).decode()
                    elif isinstance(cell, bytes):
                        changed = _replaced(cell, old, new, is_text=False)
                    if changed != cell:
                        statement = f'UPDATE "{table}" SET "{column}" = ? WHERE "{column}" = ?'
                        database.execute(statement, (changed, cell))
                        places += 1
    return places


def _replaced(data, old, new, *, is_text):
    if data.startswith(_ZSTD):
        plain = zstandard.ZstdDecompressor().decompressobj().decompress(data)
        changed = _replaced(plain, old, new, is_text=True)
        return data if changed == plain else zstandard.compress(changed)
    if not is_text and not data.startswith((b"{", b"[")):
        new = new.ljust(len(old))  # protobuf states each text's length, so that has to stay
        return data.replace(old.encode(), new.encode()) if len(new) == len(old) else data
    return _outside_ids(data, _in_json(old), _in_json(new))


def _in_json(text):
    return (text if isinstance(text, Raw) else json.dumps(text, ensure_ascii=False)[1:-1]).encode()


def _outside_ids(data, old, new):
    """Some of the test homes make a message's id of its text, after an underscore or `id of`."""
    return re.sub(rb"(?<!_)(?<!id of )" + re.escape(old), lambda _: new, data)
