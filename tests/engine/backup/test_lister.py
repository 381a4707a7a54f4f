"""The second process that lists a large store's chats while its files are copied."""

import psutil
import pytest

from backup_tool.engine.backup import app_snapshot, lister
from tests.contract.test_every_app import MODULES
from tests.support.cline import ClassicHome
from tests.support.world import HOLD, posix_only


@pytest.fixture(autouse=True)
def every_store_is_large(monkeypatch, files_have_settled):
    monkeypatch.setattr(app_snapshot, "LIST_AHEAD_FROM", 1)
    monkeypatch.setattr(app_snapshot, "WORKERS", 2)


@pytest.fixture
def read_here(monkeypatch):
    """The tools whose chats this process had to list itself."""
    tools, real = [], app_snapshot.read_catalogue
    monkeypatch.setattr(
        app_snapshot, "read_catalogue", lambda app, *a: tools.append(app.name) or real(app, *a)
    )
    return tools


def catalogue(world):
    return [chat | {"snapshot": None} for chat in world.json("chats", "--snapshot", "latest")["chats"]]


@pytest.mark.slow
@pytest.mark.parametrize("tool", MODULES)
def test_it_finds_what_one_process_would(world, monkeypatch, read_here, tool):
    make, *_ = (MODULES[tool].HOMES or MODULES[tool].SLOW_HOMES).values()
    home = make(world.home)
    home.chat("first", "one", "two")
    world.snapshot()
    newer = home.chat("second", "three", "four")
    assert [(c["id"], c["change"]) for c in world.snapshot()["changes"]] == [(newer, "new")]
    assert tool not in read_here
    listed_ahead = catalogue(world)

    monkeypatch.setattr(app_snapshot, "LIST_AHEAD_FROM", 1 << 60)
    monkeypatch.setenv("CHATBAK_REPO", str(world.folder / "other"))
    world.snapshot()
    assert tool in read_here
    assert catalogue(world) == listed_ahead


@pytest.mark.parametrize("tool", ["cursor", "claude"])
@pytest.mark.parametrize("copied", ["before", "after"])
def test_a_chat_that_changes_meanwhile_is_listed_as_it_was_stored(world, monkeypatch, request, tool, copied):
    home = request.getfixturevalue(tool)
    chat = home.chat("c", "one", "two")
    real_ask, postponed = lister.Lister.ask, []

    def ask_and_wait(self, app, *args):
        real_ask(self, app, *args)
        assert self._answers[app.name][0].result()
        home.say(chat, "three")

    def listing_after_a_change(self, app, real=lister.Lister.listing):
        if postponed:
            home.say(chat, "three")
            real_ask(*postponed.pop())
        return real(self, app)

    if copied == "after":
        monkeypatch.setattr(lister.Lister, "ask", ask_and_wait)
    else:
        monkeypatch.setattr(lister.Lister, "ask", lambda *args: postponed.append(args))
        monkeypatch.setattr(lister.Lister, "listing", listing_after_a_change)
    world.snapshot()
    expected = ["one", "two", "three"][: 2 + (copied == "after")]
    assert world.texts(chat, "--snapshot", "latest") == expected
    assert [entry["messages"] for entry in catalogue(world)] == [len(expected)]


@pytest.mark.parametrize("start", ["raise SystemExit", "print('not an answer')"])
def test_a_lister_that_fails_costs_only_time(world, claude, monkeypatch, read_here, start):
    monkeypatch.setattr(lister, "_START", start)
    claude.chat("c", "one", "two")
    assert world.snapshot()["tools"]["claude-code"]["chats"] == 1
    assert read_here == ["claude-code"]


def test_what_python_prints_as_it_starts_is_skipped(world, claude, monkeypatch, read_here):
    monkeypatch.setattr(lister, "_START", f"print('Vwelcome', end='', flush=True); {lister._START}")
    claude.chat("c", "one", "two")
    assert (world.snapshot()["tools"]["claude-code"]["chats"], read_here) == (1, [])


def test_a_folder_that_is_away_for_a_moment_keeps_its_chats(world, claude, monkeypatch):
    real_ask, postponed = lister.Lister.ask, []

    def listing_while_it_is_away(self, app, real=lister.Lister.listing):
        away = claude.root.rename(world.folder / "away")
        real_ask(*postponed.pop())
        listing = real(self, app)
        away.rename(claude.root)
        return listing

    monkeypatch.setattr(lister.Lister, "ask", lambda *args: postponed.append(args))
    monkeypatch.setattr(lister.Lister, "listing", listing_while_it_is_away)
    claude.chat("c", "one", "two")
    world.snapshot("--tool", "claude-code")
    assert [entry["messages"] for entry in catalogue(world)] == [2]


@posix_only
def test_a_file_out_of_reach_is_not_taken_for_a_missing_one(world):
    cline = ClassicHome(world.home)
    sent = cline.sent(cline.chat("c"))
    sent.symlink_to(sent.rename(world.folder / "elsewhere"))
    assert "was not followed" in world.snapshot()["warnings"][0]
    assert [entry["damage"] for entry in catalogue(world)] == [None]


@posix_only
def test_it_reads_an_open_apps_wal_and_is_gone_afterwards(world, cursor, spawn, read_here):
    cursor.chat("c")
    app = spawn(HOLD, cursor.database, "UPDATE composerHeaders SET isArchived = 1")
    before = psutil.Process().children()
    world.snapshot("--if-open", "live")
    assert [entry["archived"] for entry in catalogue(world)] == [True]
    assert (read_here, app.poll(), psutil.Process().children()) == ([], None, before)
