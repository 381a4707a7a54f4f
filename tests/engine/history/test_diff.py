import shlex
import time
from datetime import UTC, datetime

import pytest

from tests.support.cursor import CursorHome, compact
from tests.support.world import write


def test_every_kind_of_change_losses_first(world, cursor):
    kinds = ["vanished", "shrunk", "damaged", "unlisted", "rewound", "moved", "renamed", "grown"]
    for chat_id in (*kinds, "archived", "same"):
        cursor.chat(chat_id, f"{chat_id} 1", f"{chat_id} 2", f"{chat_id} 3")
    world.snapshot()
    cursor.delete("vanished")
    cursor.remove(max(cursor.keys("bubbleId:shrunk:*")))
    cursor.say("shrunk", "larger " * 999, "than before", after=2)
    cursor.put(min(cursor.keys("bubbleId:damaged:*")), '{"text":"cut of')
    cursor.unlist("unlisted")
    cursor.say("rewound", "edited", after=2)
    cursor.chats["moved"]["project"] = "/p/elsewhere"
    cursor.workspace("/p/elsewhere")
    cursor.list("moved")
    cursor.say("archived", isArchived=True)
    cursor.say("renamed", name="A better name")
    cursor.say("grown", "more")
    cursor.chat("new")
    cursor.put("composerData:draft", {"text": "unsent"})
    live = world.changes()
    world.snapshot()

    changes = world.json("diff")["changes"]
    assert {change["id"]: change["change"] for change in changes} == live
    assert live == {kind: kind for kind in (*kinds, "new")} | {"archived": "moved"}
    assert list(dict.fromkeys(change["change"] for change in changes)) == [*kinds, "new"]
    assert list(world.lost()) == kinds[:4]
    assert world.texts("rewound", "--snapshot", "latest~1")[-1] == "rewound 3"


def test_a_list_rolled_back_without_the_user_is_a_loss(world, cursor):
    cursor.chat("c", "one", "two")
    older_root = cursor.get("composerData:c")
    cursor.say("c", "three")
    before = world.state()
    world.snapshot()
    cursor.put("composerData:c", compact(older_root))
    assert world.changes() == {"c": "shrunk"}
    world.restore()
    assert world.state() == before


def test_the_printed_command_brings_the_chat_back(world, cursor, monkeypatch):
    cursor.chat("it's $(odd)", transcript=False, name="Login bug")
    cursor.chat("other")
    world.snapshot()
    cursor.delete("it's $(odd)")
    cursor.delete("other")
    monkeypatch.setattr("backup_tool.system.plaintext.quote_for_windows", shlex.quote)
    monkeypatch.delenv("CHATBAK_REPO")
    lines = world.run("diff", "--repo", world.repo).out.splitlines()
    at = next(number for number, text in enumerate(lines) if "Login bug" in text)
    assert "vanished" in lines[at]
    assert "/p/api, 2026-05-2" in lines[at + 1]
    world.run(*shlex.split(lines[at + 2])[1:], "--yes")
    assert list(cursor.sidebar()) == ["it's $(odd)"]


def test_check_and_earlier_losses(world, cursor):
    cursor.chat("c")
    world.snapshot()
    cursor.delete("c")
    world.snapshot()
    assert world.json("diff", "--check", code=4)["earlier_losses"] == 0
    world.snapshot()
    assert world.json("diff", "--check", code=0)["earlier_losses"] == 1
    assert "chatbak lost" in world.run("diff").out.splitlines()[-1]
    world.restore()
    assert world.json("diff")["earlier_losses"] == 0


def test_files(world, cursor):
    for chat_id in ("removed", "changed", "touched"):
        cursor.chat(chat_id)
    world.snapshot()
    cursor.transcript("removed").unlink()
    write(cursor.transcript("changed"), cursor.transcript("changed").read_text().upper())
    write(cursor.transcript("added"), "")
    cursor.transcript("touched").touch()
    live = world.json("diff", "latest", "--files")["files"]
    world.snapshot()
    assert world.json("diff", "--files")["files"] == live
    assert {file["path"].rpartition("/")[2]: file["change"] for file in live} == {
        f"{kind}.jsonl": kind for kind in ("added", "changed", "removed")
    }


def test_lost_chats_are_listed_and_shown(world, cursor):
    cursor.chat("gone", project="/p/web")
    cursor.chat("here", "1", "2", "3")
    world.snapshot()
    cursor.delete("gone")
    assert [(c["id"], c["lost"], c["listed"]) for c in world.chats().values()] == [
        ("here", False, True),
        ("gone", True, False),
    ]
    assert (
        list(world.chats("--snapshot", "now"))
        == list(world.chats("--sort", "messages", "--limit", "1"))
        == ["here"]
    )
    assert list(world.chats("--sort", "oldest")) == ["gone", "here"]
    assert list(world.chats("--project", "WEB")) == list(world.lost("--project", "/p/web/")) == ["gone"]
    assert world.restore("--project", "api") == world.restore("--tool", "cursor-cli") == {}
    assert "question gone" in world.run("show", "cursor:GO").out


def test_a_chat_needs_a_unique_name(world, cursor):
    cursor.chat("ab")
    cursor.chat("abc")
    cursor.chat("abd")
    assert world.json("show", "ab")["chat"]["id"] == "ab"
    assert world.json("show", "a", code=1)["error"]["code"] == "ambiguous"
    assert world.json("show", "cu", code=1)["error"]["code"] == "not-found"


@pytest.fixture
def three_days(world, cursor):
    """Snapshots at noon, local time, on 1, 3 and then 2 March, as the clock was set back."""
    cursor.chat("c")
    noons = (time.mktime((2026, 3, day, 12, 0, 0, 0, 0, -1)) for day in (1, 3, 2))
    return [world.api(clock=lambda noon=noon: noon).snapshot().manifest.id for noon in noons]


def test_ways_to_name_a_snapshot(world, three_days):
    first, second, third = three_days
    noon = datetime.fromtimestamp(time.mktime((2026, 3, 1, 12, 0, 0, 0, 0, -1)), UTC)
    host = world.json("snapshots")["snapshots"][0]["host"]
    names = {"latest": third, "LATEST~1": second, first[:6].upper(): first, f"{host['name']}:latest~2": first}
    names |= dict.fromkeys(
        ("2026-03-01", "2026/3/1", "20260301", "2026-03-02 11:59", noon.isoformat()), first
    )
    assert {name: world.json("diff", name)["from"]["id"] for name in names} == names
    assert [snapshot["id"] for snapshot in world.json("snapshots")["snapshots"]] == three_days


@pytest.mark.parametrize("name", ["latest~3", "2026-02-28", "01/03/2026", "nobody:latest", "2026-13-45", ""])
def test_a_snapshot_that_does_not_exist(world, three_days, name):
    error = world.json("diff", name, code=1)["error"]
    assert (error["code"], "chatbak snapshots" in error["hint"]) == ("not-found", True)


def test_hosts_do_not_count_each_others_chats_as_lost(world, cursor):
    cursor.chat("mine")
    world.snapshot()
    second, third = world.folder / "second", world.folder / "third"
    third.mkdir()
    assert world.lost("--home", third) == {"mine": "vanished"}  # the only host there is
    CursorHome(second).chat("theirs")
    assert world.snapshot("--home", second)["changes"] == []
    assert world.lost() == world.lost("--home", second) == {}
    assert "several hosts" in world.run("lost", "--home", third, code=1).err
    host = world.json("snapshots")["snapshots"][1]["host"]["id"]
    assert world.restore(f"{host[:8]}:latest", "--home", third) == {"theirs": "restore"}
