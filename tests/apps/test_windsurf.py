import os

import pytest

from backup_tool.apps.registry import APPS
from backup_tool.system.processes import Process
from tests.support.antigravity import proto
from tests.support.editor import put_state
from tests.support.windsurf import KEY, CascadeHome, DevinHome
from tests.support.world import write


@pytest.fixture
def cascade(world):
    return CascadeHome(world.home)


def test_a_dropped_chat_keeps_the_title_that_the_cache_has_forgotten(world, cascade):
    data = cascade.file(cascade.chat("c")).read_bytes()
    world.snapshot()
    put_state(cascade.database, KEY, {})
    world.snapshot()
    cascade.delete("c")
    (change,) = world.json("diff", "latest")["changes"]
    assert (change["change"], change["title"], change["project"]) == ("vanished", "About c", "/work/my shöp")
    assert "Nobody has shown" in world.run("restore", "--yes").out
    assert cascade.file("c").read_bytes() == data


@pytest.mark.slow
def test_a_file_that_is_cut_or_blank_is_damaged_and_one_saved_anew_is_not(world, cascade):
    cut, blank, saved_anew = (cascade.file(cascade.chat(name)) for name in ("cut", "blank", "anew"))
    world.snapshot()
    write(cut, cut.read_bytes()[:1000]), write(blank, bytes(3000)), write(saved_anew, os.urandom(2000))
    assert world.changes() == {"cut": "damaged", "blank": "damaged"}
    assert len(world.json("diff", "latest", "--files")["files"]) == 3
    assert world.restore() == {"cut": "repair", "blank": "repair"}
    assert (world.lost(), saved_anew.stat().st_size) == ({}, 2000)


@pytest.mark.slow
def test_the_cached_text_is_shown_and_the_cache_is_never_put_back(world, cascade):
    cascade.chat("c")
    steps = (proto((19, proto((2, "Why?")))), proto((20, proto((8, "Because.")))))
    cascade.cache("cachedActiveTrajectory:w", proto((1, "c"), (2, proto(*((1, step) for step in steps)))))
    snapshot = world.snapshot()["id"]
    put_state(cascade.database, KEY, {"apiKey": "newer"})
    assert world.texts("c", "--snapshot", snapshot)[1:] == ["Why?", "Because."]
    assert world.changes() == {}
    assert world.json("restore", snapshot, "--exact", "--yes")["actions"] == []


@pytest.mark.slow
def test_a_devin_log_that_shrank_or_has_another_format(world):
    devin = DevinHome(world.home)
    devin.chat("c", "one", "two", "three", "four")
    write(devin.folder / "other.ndjson", '{"event": "new"}\n')
    assert "format may have changed" in world.snapshot()["warnings"][0]
    devin.chat("c", "one", "two")
    assert (world.changes(), world.restore()) == ({"c": "shrunk"}, {"c": "restore"})
    assert world.texts("c", "--snapshot", "now") == ["one", "two", "three", "four"]


@pytest.mark.slow
def test_a_hole_in_a_devin_message_is_a_loss(world):
    devin = DevinHome(world.home)
    log = devin.folder / f"{devin.chat('c', 'one', 'a reply', 'three')}.ndjson"
    world.snapshot()
    write(log, log.read_bytes().replace(b'"reply"', b"\0"))
    assert (world.changes(), world.restore()) == ({"c": "damaged"}, {"c": "restore"})
    assert world.texts("c", "--snapshot", "now") == ["one", "a reply", "three"]


@pytest.mark.parametrize(
    ("exe", "is_own"),
    [
        ("/Applications/Windsurf.app/Contents/MacOS/Electron", True),
        (r"C:\Programs\Devin\Devin.exe", True),
        ("/usr/share/windsurf/extensions/bin/language_server_linux_x64", True),
        ("/usr/share/antigravity/extensions/bin/language_server_linux_x64", False),
    ],
)
def test_its_processes(exe, is_own):
    assert APPS["windsurf"].program.is_own(Process(1, "x", exe)) is is_own
