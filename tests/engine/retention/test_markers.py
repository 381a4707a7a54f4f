"""Prune removes snapshots, never words. Nothing here uses a reader, or knows an app's format."""

import itertools
import json
import os
import random
import shutil
from contextlib import suppress

import apsw
import pytest
import zstandard

from tests.contract.test_every_app import HOMES
from tests.support.canaries import SQLITE, ZSTD, everything_in
from tests.support.effort import SOAK
from tests.support.world import sql, tree, write


def saved(world, *ids):
    """All that `restore --to` gets out of these snapshots, or out of every one."""
    out = world.folder / "out"
    shutil.rmtree(out, ignore_errors=True)
    for name in ids or [snapshot["id"] for snapshot in world.json("snapshots")["snapshots"]]:
        world.run("restore", name, "--to", out / name)
    return everything_in(out)


class Vandal:
    """Plants markers anywhere in the files that a snapshot took, and gets rid of them in any way."""

    def __init__(self, rng, paths):
        self.rng, self.paths = rng, paths
        self.markers, self._numbers = [], itertools.count()

    def marker(self):
        self.markers.append(f"MARK{next(self._numbers):04}{self.rng.randbytes(4).hex()}")
        return self.markers[-1] + self.rng.choice(["", "", " pad" * 2000])

    def plant(self):
        if paths := [path for path in self.paths if path.exists()]:
            path = self.rng.choice(paths)
            is_database = path.read_bytes().startswith(SQLITE)
            with suppress(apsw.Error):  # a constraint may stand in the way
                self._plant_row(path) if is_database else self._plant_in_file(path)

    def remove(self, marker):
        for path in (path for path in self.paths if path.exists()):
            if path.read_bytes().startswith(SQLITE):
                for table, column in self._columns(path):
                    if sql(path, f'SELECT 1 FROM "{table}" WHERE instr(CAST("{column}" AS TEXT), ?)', marker):
                        with suppress(apsw.Error):
                            self._remove_row(path, table, column, marker)
                        break
            elif marker.encode() in path.read_bytes():
                self._remove_from_file(path, marker.encode())

    def _columns(self, path):
        query = """SELECT t.name, c.name FROM pragma_table_list t, pragma_table_info(t.name) c
                   WHERE t.type = 'table' AND t.name NOT LIKE 'sqlite%' ORDER BY 1, 2"""
        return sql(path, query)

    def _plant_row(self, path):
        if self.rng.random() < 0.3 or not self._columns(path):
            name, shape = self.rng.choice(
                [("notes", "(a, b)"), ("keyed_notes", "(a PRIMARY KEY, b) WITHOUT ROWID")]
            )
            sql(path, f"CREATE TABLE IF NOT EXISTS {name} {shape}")
            sql(path, f"INSERT INTO {name} VALUES (?, ?)", self.marker(), self.marker().encode())
            return
        table, column = self.rng.choice(self._columns(path))
        if rows := sql(path, f'SELECT "{column}" FROM "{table}" WHERE "{column}" NOT NULL ORDER BY 1'):
            (old,) = self.rng.choice(rows)
            new = self._with_marker(old if isinstance(old, bytes) else str(old).encode())
            new = new if isinstance(old, bytes) else new.decode()
            sql(path, f'UPDATE "{table}" SET "{column}" = ? WHERE "{column}" = ?', new, old)

    def _plant_in_file(self, path):
        data, way = path.read_bytes(), self.rng.choice(["field", "field", "line", "file"])
        if way == "file":
            self.paths.append(path.with_name(f"{self.rng.randbytes(3).hex()}.jsonl"))
            write(self.paths[-1], json.dumps({"note": self.marker()}) + "\n")
        elif path.suffix == ".jsonl" or way == "line":
            lines = data.splitlines() or [b"{}"]
            at = self.rng.randrange(len(lines))
            lines.insert(at, self._with_marker(lines.pop(at) if way == "field" else b"{}"))
            write(path, b"\n".join(lines) + b"\n")
        else:
            write(path, self._with_marker(data))

    def _with_marker(self, data):
        if data.startswith(ZSTD):
            with suppress(zstandard.ZstdError):
                content = zstandard.ZstdDecompressor().decompressobj().decompress(data)
                return zstandard.compress(self._with_marker(content))
        with suppress(ValueError):
            inner = document = json.loads(data)
            while isinstance(inner, dict | list):
                values = inner.values() if isinstance(inner, dict) else inner
                deeper = [value for value in values if isinstance(value, dict | list)]
                if deeper and self.rng.random() < 0.7:
                    inner = self.rng.choice(deeper)
                elif isinstance(inner, list):
                    inner.append(self.marker())
                    return json.dumps(document).encode()
                else:
                    inner[self.rng.choice([*inner, "lastUpdated", self.marker()])] = self.marker()
                    return json.dumps(document).encode()
        return data + self.marker().encode()

    def _remove_row(self, path, table, column, marker):
        where = f"""WHERE instr(CAST("{column}" AS TEXT), '{marker}')"""
        update = f'UPDATE "{table}" SET "{column}" ='
        ways = [
            f'DELETE FROM "{table}" {where}',
            f'DELETE FROM "{table}" {where}; VACUUM',
            f'DELETE FROM "{table}"',
            f'DROP TABLE "{table}"',
            f"""{update} '' {where}""",
            f"""{update} replace("{column}", '{marker}', '{marker[:-1]}') {where}""",
            f"""{update} replace("{column}", '{marker}', '{marker.lower()}') {where}""",
        ]
        sql(path, self.rng.choice(ways))

    def _remove_from_file(self, path, marker):
        data = path.read_bytes()
        ways = [
            b"".join(line for line in data.splitlines(keepends=True) if marker not in line),
            data.replace(marker, b""),
            data.replace(marker, marker[:-1]),
            data.replace(marker, marker.lower()),
            data[: data.index(marker)],
            None,
        ]
        content = self.rng.choice(ways)
        path.unlink() if content is None else write(path, content)


@pytest.mark.parametrize("seed", range(8 if os.environ.get(SOAK) else 1))
@pytest.mark.parametrize(
    "layout", [pytest.param(*home.values, id=home.id, marks=pytest.mark.slow) for home in HOMES]
)
def test_every_marker_comes_back_after_the_harshest_prune(world, request, layout, seed):
    tool, make = layout
    app, rng = make(world.home), random.Random(request.node.name)
    for name in ("first", "second"):
        app.chat(name, "a question", "its answer")
    saved(world, first := world.snapshot()["id"])
    vandal = Vandal(
        rng,
        [world.home / name for name in tree(world.folder / "out" / first) if (world.home / name).exists()],
    )
    stored = set()
    # Of a database that mostly belongs to others, only some rows are collected.
    shared = [path for path in vandal.paths if path.name == "state.vscdb" and tool != "cursor"]
    for path in (path for path in vandal.paths if path.name == "state.vscdb" and tool == "cursor"):
        sql(path, "DELETE FROM ItemTable WHERE key GLOB 'cursorAuth/*'")  # a login is never stored
    for night in range(5):
        for marker in rng.sample(
            vandal.markers, len(vandal.markers) if night >= 3 else len(vandal.markers) // 2
        ):
            vandal.remove(marker)
        for _ in range(6 if night < 3 else 0):
            vandal.plant()
        text = saved(world, world.snapshot(code=None)["id"])
        on_disk = everything_in(world.home, without=shared)
        missed = [m.encode() for m in vandal.markers if m.encode() in on_disk and m.encode() not in text]
        assert not missed, [name for name, data in tree(world.home).items() if missed[0] in data]
        stored |= {marker for marker in vandal.markers if marker.encode() in text}
        if night in (2, 4):
            world.run("prune", "--keep-last", 1)
    text = saved(world)
    assert stored
    assert {marker for marker in stored if marker.encode() not in text} == set()
    world.run("verify", "--deep")
