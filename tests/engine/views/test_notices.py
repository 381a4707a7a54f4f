"""Content that no chat accounts for is reported once, and `status` does not pass over it."""

import os
from unittest import mock

import pytest

from backup_tool.apps.registry import APPS
from backup_tool.engine.views import not_understood
from tests.engine.views.test_unknown_stores import LINE, TEXT, plant
from tests.support.programs import SCHEDULER
from tests.support.samples import copy_samples
from tests.support.world import sql, write

CAVEAT = "Backups work, but do not cover everything."


def warnings(world):
    return world.snapshot()["warnings"]


def test_each_new_kind_is_news_once(world, codex):
    codex.chat("c")
    sql(codex.state, "CREATE TABLE turns (body TEXT); CREATE TABLE pins (id); INSERT INTO pins VALUES (1)")
    sql(codex.state, "CREATE TABLE oauth_tokens (secret); INSERT INTO oauth_tokens VALUES (?)", TEXT)
    plant(codex.root, "sessions/a.lock", "sessions/.DS_Store")
    assert warnings(world) == []
    sql(codex.state, "INSERT INTO pins VALUES (2)")
    assert world.run("status").out.startswith("Backups are in order.")

    sql(codex.state, "INSERT INTO turns VALUES (?)", TEXT)
    assert "The next snapshot saves it" in world.json("status")["gaps"][0]["message"]
    (warning,) = warnings(world)
    assert all(words in warning for words in (f"{codex.state} (table turns)", "is saved", "upgrade"))
    sql(codex.state, "INSERT INTO turns VALUES (?)", TEXT)
    assert warnings(world) == []

    plant(codex.root, "sessions/2027/thread-0001.v2")
    assert len(warnings(world)) == 1
    plant(codex.root, "sessions/2028/thread-0002.v2")
    assert warnings(world) == []

    status = world.run("status")
    assert (status.out.startswith(CAVEAT), status.out.count("cannot read"), status.err) == (True, 1, "")
    assert world.run().out.startswith(CAVEAT)


def test_an_unchanged_store_is_not_read_again(world, codex, files_have_settled, monkeypatch):
    codex.chat("c")
    write(next(codex.root.rglob("rollout-*")), LINE)
    plant(codex.root, "threads.db")
    assert len(warnings(world)) == 1
    monkeypatch.setattr(APPS["codex"].reader, "chats", mock.Mock(side_effect=AssertionError))
    monkeypatch.setattr(not_understood, "tables_with_text", mock.Mock(side_effect=AssertionError))
    assert warnings(world) == []
    assert len(world.json("status")["gaps"][0]["stores"]) == 2


@pytest.mark.slow
@pytest.mark.parametrize("is_a_new_store", [False, True])
def test_doctor_fails_on_what_it_cannot_understand(world, codex, files_have_settled, is_a_new_store):
    codex.chat("c")
    plant(codex.root, "threads.db") if is_a_new_store else write(next(codex.root.rglob("rollout-*")), LINE)
    for words in ("The next snapshot saves it", "It is saved"):
        (finding,) = world.json("doctor", "--kind", "unread", code=4)["findings"]
        assert words in finding["problem"]
        world.snapshot()
    assert "unread" not in [finding["kind"] for finding in world.json("status")["findings"]]


def test_the_loss_of_a_store_that_could_not_be_read_is_told(world, codex):
    codex.chat("c")
    plant(codex.root, "threads.db")
    world.snapshot()
    (codex.root / "threads.db").unlink()
    (warning,) = warnings(world)
    assert f"no longer has {codex.root / 'threads.db'}" in warning
    assert warnings(world) == []


def test_an_app_without_a_snapshot_is_named_unless_the_configuration_leaves_it_out(world, codex, claude):
    codex.chat("c")
    world.snapshot()
    claude.chat("d")
    assert [(gap["kind"], gap["tool"]) for gap in world.json("status")["gaps"]] == [
        ("no-snapshot", "claude-code")
    ]
    world.run("config", "set", "snapshot.tools", "codex")
    assert world.json("status")["gaps"] == []


def test_the_scheduled_alert_comes_once(world, codex, clock, programs):
    def night():
        clock.wait(1)
        return world.json("schedule", "run")["alert"]

    codex.chat("c")
    with mock.patch.dict(os.environ):  # a run sets the variables that its schedule remembers
        world.run("schedule", "install", "--scheduler", SCHEDULER)
        plant(codex.root, "sessions/thread-0001.v2")
        assert "cannot read. It is saved, and an upgrade may help." in night()
        plant(codex.root, "sessions/thread-0002.v2")
        assert night() is None
    assert len(programs.notifications()) == 1


@pytest.mark.slow
def test_captured_files_raise_no_notice(world, shared):
    copy_samples(shared, world.home)
    result = world.snapshot()
    assert (len(result["tools"]), result["warnings"]) == (11, [])
    assert world.json("status")["gaps"] == []
