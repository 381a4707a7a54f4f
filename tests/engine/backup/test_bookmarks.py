"""Of a long transcript that has grown, a snapshot parses only the new end, and lists what it would have."""

import json
import shutil
import subprocess
import sys

import pytest

from backup_tool.system import jsontext
from tests.engine.erase.conftest import erase
from tests.support.claude_code import ClaudeHome
from tests.support.codex import CodexHome
from tests.support.world import PROJECT, tree

WORDS = ("one", "two", "an early prompt", "an early reply")


@pytest.fixture(params=[ClaudeHome, CodexHome])
def transcript(world, request, monkeypatch):
    """The file of a chat, which a snapshot has seen without its last turn, and the bytes of that turn."""
    monkeypatch.setattr("backup_tool.engine.backup.capture.LONG_TRANSCRIPT", 1)
    request.param(world.home).chat("c", *WORDS, "a late prompt", "a late reply")
    (path,) = (path for path in world.home.rglob("*.jsonl") if b"a late reply" in path.read_bytes())
    data = path.read_bytes()
    end = data.rindex(b"\n", 0, data.index(b"a late prompt")) + 1
    path.write_bytes(data[:end])
    world.snapshot()
    return path, data[end:]


def append(path, data):
    with path.open("ab") as file:
        file.write(data)


def listed(world):
    return [chat | {"snapshot": None} for chat in world.chats("--snapshot", "latest").values()]


def require_the_list_of_a_first_snapshot(world):
    before = listed(world)
    for folder in (world.repo, *(world.folder / "own-home").rglob("bookmarks")):
        shutil.rmtree(folder)
    world.snapshot()
    assert listed(world) == before


@pytest.mark.parametrize("options", [["--quick"], pytest.param([], marks=pytest.mark.slow)])
def test_only_the_end_is_parsed(world, transcript, monkeypatch, options):
    append(*transcript)
    real, parsed = jsontext.parse_object, []
    monkeypatch.setattr(jsontext, "parse_object", lambda data: parsed.append(data) or real(data))
    assert [change["change"] for change in world.snapshot(*options)["changes"]] == ["grown"]
    assert (b"a late reply" in repr(parsed).encode(), b"an early reply" in repr(parsed).encode()) == (
        True,
        False,
    )
    world.snapshot()
    require_the_list_of_a_first_snapshot(world)


@pytest.mark.slow
def test_a_start_that_was_edited_is_parsed_again(world, transcript):
    path, turn = transcript
    path.write_bytes(path.read_bytes().replace(b'"one"', b'"one ') + turn)
    world.snapshot()
    assert "lines cannot be read" in listed(world)[0]["damage"]


@pytest.mark.slow
def test_a_line_that_was_half_written_counts_once_it_is_whole(world, transcript):
    path, turn = transcript
    for part in (b"not a record\n", turn[:30], turn[30:]):
        append(path, part)
        world.snapshot()
    require_the_list_of_a_first_snapshot(world)


@pytest.mark.slow
def test_a_byte_order_mark_after_the_bookmark_is_not_the_start_of_the_file(world, transcript):
    path, turn = transcript
    append(path, b"\xef\xbb\xbf" + turn)
    world.snapshot()
    require_the_list_of_a_first_snapshot(world)


@pytest.mark.slow
def test_an_upgrade_of_any_module_spoils_a_bookmark(world, transcript):
    """A state has objects from several modules, and `git pull` rewrites only the files that differ."""
    code = shutil.copytree(PROJECT / "backup_tool", world.folder / "clone/backup_tool")
    start = "from backup_tool.engine.backup import capture; capture.LONG_TRANSCRIPT = 1"
    command = [sys.executable, "-c", f"{start}; import backup_tool.__main__", "snapshot", "--json"]
    path, turn = transcript
    append(path, b"\n")
    subprocess.run(command, cwd=code.parent, capture_output=True, check=True)
    append(code / "model/message.py", b"\nTally.__setstate__ = None\n")
    append(path, turn)
    result = json.loads(subprocess.run(command, cwd=code.parent, capture_output=True, check=False).stdout)
    assert (result["warnings"], [change["change"] for change in result["changes"]]) == ([], ["grown"])


@pytest.mark.slow
@pytest.mark.parametrize("way", ["erased", "deleted"])
def test_a_bookmark_goes_with_its_chat(world, transcript, way):
    (folder,) = (world.folder / "own-home").rglob("bookmarks")
    assert tree(folder)
    if way == "erased":
        erase(world, *world.chats())
    else:
        transcript[0].unlink()
        world.snapshot(code=None)
    assert not any(tree(folder).values())
