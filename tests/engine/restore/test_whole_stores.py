"""`restore --exact` and `restore --to`."""

import pytest

from backup_tool.repo import unpacker
from backup_tool.repo.documents import read_document, write_document
from backup_tool.repo.lock import Access
from backup_tool.repo.repository import Repository
from backup_tool.system import records
from backup_tool.system.disks import Reserve
from tests.support.cursor import ONE_MORE_ROW, line
from tests.support.world import HOLD, dump, in_place, posix_only, tree, write


@pytest.fixture
def yesterday(world, cursor):
    """The state at the snapshot. Since then one chat went, one grew and two came."""
    cursor.chat("gone")
    cursor.chat("grown")
    state = world.state()
    world.snapshot()
    cursor.delete("gone")
    cursor.say("grown", "more")
    cursor.chat("new", project="/p/new")
    return state


def test_exact_puts_the_stores_back_after_a_safety_snapshot(world, cursor, yesterday):
    today = world.state()
    assert world.restore("latest", "--exact", "--dry-run") == {
        "new": "remove",
        "gone": "restore",
        "grown": "restore",
    }
    assert (world.state(), len(world.json("snapshots")["snapshots"])) == (today, 1)
    world.restore("latest", "--exact")
    assert in_place(world.state()) == yesterday
    assert world.json("restore", "latest", "--exact", "--yes")["actions"] == []
    assert world.lost() == {"new": "vanished", "grown": "shrunk"}
    world.undo()
    assert world.state() == today


def test_newer_work_can_be_merged_back_after_exact(world, cursor, yesterday):
    world.restore("latest", "--exact")
    world.restore()
    assert {chat_id: chat["messages"] for chat_id, chat in world.chats("--snapshot", "now").items()} == {
        "gone": 2,
        "grown": 3,
        "new": 2,
    }


def test_exact_keeps_the_current_login_and_the_apps_spare_copies(world, cursor, yesterday):
    cursor.sql("DELETE FROM ItemTable")
    cursor.put("secret://new", '"key"', "ItemTable")
    logins = dump(cursor.database, logins=True)["ItemTable"]
    spare = write(cursor.database.with_name("state.vscdb.corrupted.1"), b"someone's last resort")
    world.restore("latest", "--exact")
    assert dump(cursor.database, logins=True)["ItemTable"] == logins
    assert set(cursor.sidebar()) == {"gone", "grown"}
    assert spare.exists()


def test_exact_moves_stale_sidecars_away_with_the_old_database(world, cursor, yesterday, spawn):
    app = spawn(HOLD, cursor.database, ONE_MORE_ROW)
    app.kill()
    app.wait()
    write(cursor.database.with_name("state.vscdb-journal"), bytes(512))
    world.restore("latest", "--exact")
    assert {path.name for path in cursor.database.parent.iterdir()} == {"state.vscdb", ".chatbak-set-aside"}
    aside = {path.name for path in cursor.database.parent.glob(".chatbak-set-aside/*/*")}
    assert aside == {"state.vscdb", "state.vscdb-wal", "state.vscdb-shm", "state.vscdb-journal"}
    assert in_place(world.state()) == yesterday
    world.undo()
    assert cursor.get("composer.late") == 1


def test_undoing_exact_after_cursor_was_merely_opened(world, cursor, yesterday):
    today = world.state()
    world.restore("latest", "--exact")
    cursor.put("window.position", "1", "ItemTable")
    world.undo()
    assert cursor.get("window.position", "ItemTable") == 1
    cursor.sql("DELETE FROM ItemTable WHERE key = 'window.position'")
    assert in_place(world.state()) == today


def test_undoing_exact_never_drops_newer_chats(world, cursor, yesterday):
    world.restore("latest", "--exact")
    cursor.chat("after-exact")
    assert "left as it is" in world.undo(code=3)["notes"][0]
    assert "after-exact" in cursor.sidebar()


def test_exact_works_where_the_schema_is_unknown(world, cursor, yesterday):
    cursor.sql("ALTER TABLE cursorDiskKV RENAME TO storeV9")
    world.restore("latest", "--exact")
    assert in_place(world.state()) == yesterday


def test_exact_does_not_put_back_a_corrupt_database(world, cursor):
    cursor.chat("c")
    write(cursor.database, b"garbage" * 999)
    world.snapshot(code=3)
    cursor.database.unlink()
    cursor.chat("healthy", transcript=False)
    result = world.json("restore", "latest", "--exact", "--yes", code=3)
    assert "corrupt" in result["notes"][0]
    assert list(cursor.sidebar()) == ["healthy"]


@pytest.mark.parametrize("words", [["--exact"], ["--to", "x"], ["latest", "--exact", "--chat", "c"]])
def test_whole_store_modes_need_a_snapshot_and_no_chat_filter(world, words):
    assert world.json("restore", *words, code=2)["error"]["code"] == "usage"


def test_to_never_replaces_a_file(world, cursor, yesterday):
    out = world.folder / "out"
    assert world.json("restore", "latest", "--to", out, "--dry-run")["actions"]
    assert not out.exists()
    world.run("restore", "latest", "--to", out)
    assert world.json("restore", "latest", "--to", out)["actions"] == []
    assert world.state(out) == yesterday
    before = tree(world.home)
    assert "empty folder" in world.run("restore", "latest", "--to", world.home, code=1).err
    assert tree(world.home) == before


@posix_only
def test_to_does_not_follow_a_link_out_of_the_folder(world, yesterday):
    (world.folder / "out").mkdir()
    (world.folder / "elsewhere").mkdir()
    (world.folder / "out/.cursor").symlink_to(world.folder / "elsewhere")
    assert (
        world.json("restore", "latest", "--to", world.folder / "out", code=1)["error"]["code"]
        == "unsafe-path"
    )
    assert tree(world.folder / "elsewhere") == {}


def tamper(world, old, new):
    """Replace text throughout the only snapshot, keeping every checksum right."""
    (path,) = (world.repo / "snapshots").iterdir()
    fields = read_document(path)
    with Repository.open(world.repo, world.folder / "cache", Access.WRITE) as repository:
        record, tool = repository.manifests[0].tools["cursor"], fields["tools"]["cursor"]
        with repository.writer(Reserve(0)) as writer:
            for name in ("files", "catalogue"):
                table = repository.reader.read(getattr(record, name))
                tool[name] = records.encode(writer.store_table(table.replace(old.encode(), new.encode())))
            writer.publish()
        for root in tool["roots"]:
            root["key"] = f'"{root["key"]}"'.replace(old, new).strip('"')
        write_document(path, fields, repository.staging)


@pytest.mark.parametrize("mode", [[], ["--exact"], ["--to", "{folder}/out"]], ids=["merge", "exact", "to"])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("agent-transcripts/t/", "agent-transcripts/../../../../../escaped/"),
        ('"projects/p-api/agent-transcripts/t/', '"{folder}/escaped/'),
        ("projects/p-api/agent-transcripts/t/t.jsonl", "hooks.json"),
        ('".cursor"', '"../escaped"'),
        ('".cursor"', '".ssh"'),
        ('".cursor"', '"{folder}/escaped"'),
    ],
)
def test_a_manifest_cannot_direct_a_write_elsewhere(world, cursor, mode, old, new):
    write(cursor.transcript("t"), line("user", "hi"))
    world.snapshot()
    cursor.transcript("t").unlink()
    tamper(world, old, new.format(folder=world.folder.as_posix()))
    before = tree(world.folder)
    result = world.run(
        "restore", "latest", "--yes", *(word.format(folder=world.folder) for word in mode), code=None
    )
    written = tree(world.folder).keys() - before.keys()
    assert [name for name in written if not name.startswith(("out/", "my repo/", "own-home/"))] == []
    assert result.code != 0 or "--to" in mode or "passed over" in result.out


def test_to_keeps_a_file_that_takes_the_name_meanwhile(world, claude, monkeypatch):
    """As `Plan.md` takes that of `plan.md`, on a disk that ignores letter case."""
    write(claude.root / "plans/plan.md", "saved")
    world.snapshot()
    target = world.folder / "out/.claude/plans/plan.md"
    monkeypatch.setattr(unpacker, "check_written", lambda *_: write(target, "the other"))
    assert "letter case" in world.run("restore", "latest", "--to", world.folder / "out", code=3).err
    assert tree(target.parent) == {"plan.md": b"the other"}
