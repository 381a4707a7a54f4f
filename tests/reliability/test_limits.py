"""Deep nesting, cycles and compression bombs, in a process that has little memory and CPU time."""

import base64
import importlib
import json
import struct
import subprocess
import sys
import tarfile
from contextlib import suppress

import apsw
import pytest
import zstandard

from backup_tool.apps.registry import APPS
from backup_tool.repo.pack import OpenPack, read_frames
from tests.support.archives import members
from tests.support.claude_code import append
from tests.support.cursor import field
from tests.support.world import PROJECT, linux_only, sql, tree, write
from tests.support.zed import ZedHome

pytestmark = [linux_only, pytest.mark.slow]

CAPPED = """
import resource, runpy
resource.setrlimit(resource.RLIMIT_DATA, (400 << 20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (20,) * 2)
runpy.run_module("backup_tool", run_name="__main__")
"""
MANIFEST = "chatbak-archive.json"


def capped(*args, codes=(0,)):
    command = [sys.executable, "-c", CAPPED, *map(str, args), "--json"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=PROJECT, check=False)
    assert result.returncode in codes, result.stderr[-2000:] or result.stdout[-2000:]
    assert "Unexpected" not in result.stdout + result.stderr
    return json.loads(result.stdout)


def bomb(piece, megabytes):
    """Frames that unpack to that much of one piece, over and over."""
    return zstandard.compress(piece * ((8 << 20) // len(piece))) * (megabytes // 8)


def test_the_cap_is_real():
    hog = CAPPED.replace("runpy.run_module", "bytearray(500 << 20); print")
    assert b"MemoryError" in subprocess.run([sys.executable, "-c", hog], capture_output=True).stderr


@pytest.mark.parametrize("piece", [b"\n", b"x", b'{"type":"compacted"}\n'], ids=["blank", "long", "valid"])
def test_a_codex_bomb_is_stored_but_not_read(world, codex, piece):
    good, bad = codex.chat("good"), codex.chat("bad")
    plain = codex.paths[bad]
    packed = write(
        plain.with_suffix(".jsonl.zst"), zstandard.compress(plain.read_bytes()) + bomb(piece, 4000)
    )
    plain.unlink()
    warnings = capped("snapshot", codes=[3])["warnings"]
    assert any(packed.name in warning and "times its size" in warning for warning in warnings)
    assert good in world.chats("--snapshot", "latest")
    world.run("restore", "latest", "--to", world.folder / "out")
    assert packed.read_bytes() in tree(world.folder / "out").values()


@pytest.mark.parametrize("megabytes", [200, 4000])
def test_a_zed_bomb_is_stored_but_not_read(world, megabytes):
    zed = ZedHome(world.home)
    zed.chat("good", "one", "two"), zed.chat("bad", "one", "two")
    data = zstandard.compress(b'{"messages":[') + bomb(b"{},", megabytes) + zstandard.compress(b"{}]}")
    sql(zed.threads, "UPDATE threads SET data = ? WHERE id = 'bad'", data)
    capped("snapshot")
    chats = {chat["id"]: chat["damage"] for chat in capped("chats")["chats"]}
    assert chats["good"] is None
    assert "too large" in chats["bad"]


@pytest.mark.parametrize("claim", [1 << 20, 64 << 20], ids=["less", "honest"])
def test_a_frame_that_unpacks_to_too_much_is_damage(world, claude, claim):
    claude.chat("c")
    world.snapshot()
    (path,) = world.repo.glob("packs/*/*")
    frames, stored = read_frames(path)[0], zstandard.compress(bytes(64 << 20))
    if claim < 64 << 20:  # the size that zstd's own header states
        stored = stored.replace(struct.pack("<I", 64 << 20), struct.pack("<I", 4000 << 20), 1)
    path.unlink()
    pack = OpenPack(path)
    for frame in frames:
        pack.add(frame.id, stored, claim, [], claim)
    pack.finish()
    assert "is damaged" in capped("verify", "--deep", codes=[4])["problems"][0]["message"]


def tar_header(name, size):
    header = tarfile.TarInfo(name)
    header.size = size
    return header.tobuf()


def start_of_archive(size):
    """Its manifest declares one file of that size, whose header follows."""
    manifest = json.loads(members(PROJECT / "fixtures/archive-1.tar.zst")[MANIFEST])
    manifest["files"] = [manifest["files"][0] | {"size": size}]
    data = json.dumps(manifest).encode().ljust(4096)
    return tar_header(MANIFEST, len(data)) + data + tar_header(manifest["files"][0]["name"], size)


def huge_header():
    header = tarfile.TarInfo("x")
    header.type, header.size = tarfile.XHDTYPE, 4000 << 20
    return header.tobuf()


ARCHIVES = {
    "manifest": (lambda: tar_header(MANIFEST, 200 << 20) + b'{"files":[', b"{},", 200, "out of proportion"),
    "file": (lambda: start_of_archive(4000 << 20), b"\n", 4000, "out of proportion"),
    "header": (huge_header, b"x", 4000, "more than its manifest declares"),
}


@pytest.mark.parametrize("kind", ARCHIVES)
def test_an_archive_bomb_is_refused(world, kind):
    start, piece, megabytes, message = ARCHIVES[kind]
    path = write(world.folder / "bomb.tar.zst", zstandard.compress(start()) + bomb(piece, megabytes))
    error = capped("import", path, codes=[1])["error"]
    assert (error["code"], message in error["message"]) == ("bad-archive", True)
    assert not world.repo.exists()


def nest(home, old, depth):
    """Put deeply nested lists in place of a JSON string, in every file and cell."""
    old, new = json.dumps(old), "[" * depth + "]" * depth
    for name, data in tree(home).items():
        if data.startswith(b"SQLite format 3"):
            query = "SELECT t.name, c.name FROM sqlite_schema t, pragma_table_info(t.name) c"
            for table, column in sql(home / name, f"{query} WHERE t.type = 'table'"):
                update = f'UPDATE "{table}" SET "{column}" = replace("{column}", ?1, ?2)'
                with suppress(apsw.Error):
                    sql(home / name, f'{update} WHERE instr("{column}", ?1)', old, new)
        elif old.encode() in data:
            write(home / name, data.replace(old.encode(), new.encode()))


def test_deep_nesting_costs_no_other_chat_in_any_app(world):
    depths, good = (400, 1000, 100_000), set()  # too deep to write, to compare, and to parse
    for tool in sorted(APPS.keys() - {"files"}):
        contract = importlib.import_module(f"tests.contract.{tool.replace('-', '_')}")
        make, *_ = (contract.HOMES or contract.SLOW_HOMES).values()
        app = make(world.home)
        good.add((tool, app.chat(f"good-{tool}", "one", "two")))
        for depth in depths:
            app.chat(f"deep-{tool}-{depth}", "one", f"nest {depth}", f"nest {depth}", "two")
    for depth in depths:
        nest(world.home, f"nest {depth}", depth)
    assert sum(b"[" * 400 in data for data in tree(world.home).values()) > len(APPS)
    capped("snapshot")
    capped("export", "--to", world.folder / "out", codes=[0, 3])
    world.wipe()
    capped("restore", "--yes", codes=[0, 3])
    assert good <= {(chat["tool"], chat["id"]) for chat in world.json("chats", "--snapshot", "now")["chats"]}


def test_cycles_come_to_an_end(world, cursor, claude, codex):
    first, second = b"a" * 32, b"b" * 32
    cursor.install().put(f"agentKv:blob:{first.hex()}", field(1, second) + field(13, first))
    cursor.put(f"agentKv:blob:{second.hex()}", field(1, first))
    nested = first
    for _ in range(3000):
        nested = field(2, nested)
    state = "~" + base64.b64encode(field(1, first) + field(13, first) + nested).decode()
    for chat, other in (("x", "y"), ("y", "x")):
        relatives = {"subagentComposerIds": [other], "subagentInfo": {"parentComposerId": other}}
        cursor.chat(chat, conversationState=state, **relatives)
    claude.chat("ring")
    for own, parent in ("pq", "qp"):
        message = {"role": "user", "content": own}
        append(claude.paths["ring"], {"type": "user", "uuid": own, "parentUuid": parent, "message": message})
    one = codex.chat("one")
    two = codex.chat("two", fork_of=one)
    meta, rest = codex.paths[one].read_bytes().split(b"\n", 1)
    meta = json.loads(meta)
    meta["payload"] |= {"history_base": codex.end_of(two), "parent_thread_id": two}
    write(codex.paths[one], json.dumps(meta).encode() + b"\n" + rest)
    capped("snapshot")
    capped("export", "--to", world.folder / "out")
    world.wipe()
    capped("restore", "--yes", codes=[0, 3])
    assert set(world.chats("--snapshot", "now")) == {"x", "y", "ring", one, two}
    assert len(cursor.keys(f"agentKv:blob:{second.hex()}")) == 1
