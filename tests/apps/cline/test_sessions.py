"""The SDK format."""

import shutil

import pytest

from tests.support.cline import SdkHome, read
from tests.support.world import mostly_slow, overwrite, sql, tree, write


def test_a_chat_restored_under_another_home_points_to_its_new_place(world, sdk):
    session = sdk.chat("c")
    helper = sdk.subagent(session, "agent_1", "Look it up", "Found.")
    write(
        sdk.manifest(session), read(sdk.manifest(session)) | {"compaction_path": "C:\\old\\x.compaction.json"}
    )
    world.snapshot()
    (home := world.folder / "new home").mkdir()
    refused = world.json("restore", "latest", "--exact", "--yes", "--home", home, code=3)
    assert "name that folder" in refused["notes"][0]
    assert tree(home) == {}

    assert world.restore("--home", home, "--chat", session) == {session: "restore", helper: "restore"}
    new = SdkHome(home)
    assert new.listed() == {session}
    assert new.rows()[helper] == str(new.transcript(session, "agent_1"))
    assert read(new.manifest(session))["compaction_path"] == str(
        new.sessions / session / f"{session}.compaction.json"
    )


def test_a_stale_path_is_mended_in_the_manifest_and_the_row_that_are_on_disk(world, sdk):
    session = sdk.chat("c")
    world.snapshot()
    write(sdk.manifest(session), read(sdk.manifest(session)) | {"messages_path": "/gone", "status": "failed"})
    sql(sdk.database, "UPDATE sessions SET messages_path = '/gone', status = 'failed'")
    state = world.state()
    assert world.restore("--chat", session) == {session: "repair"}
    assert sdk.listed() == {session}
    assert (
        read(sdk.manifest(session))["status"]
        == sql(sdk.database, "SELECT status FROM sessions")[0][0]
        == "failed"
    )
    world.undo()
    assert world.state() == state


@pytest.mark.parametrize("content", mostly_slow([None, '{"version": 1, "sess']))
def test_a_lost_manifest(world, sdk, content):
    session = sdk.chat("c")
    state = world.state()
    world.snapshot()
    sdk.manifest(session).unlink() if content is None else write(sdk.manifest(session), content)
    assert world.changes() == {session: "damaged"}
    assert world.restore() == {session: "repair"}
    assert world.state() == state


def test_a_missing_row_is_no_loss(world, sdk):
    sdk.chat("c")
    world.snapshot()
    sdk.database.unlink()
    assert world.changes() == {}


@pytest.mark.parametrize(("was_healthy", "advice"), [(True, "rebuilt"), (False, "Move it away")])
def test_a_corrupt_database_does_not_hold_up_a_restore(world, sdk, was_healthy, advice):
    session = sdk.chat("c")
    if not was_healthy:
        overwrite(sdk.database, 0, b"garbage" * 10)
    world.snapshot(code=None)
    shutil.rmtree(sdk.sessions)
    overwrite(sdk.database, 0, b"garbage" * 10)
    result = world.json("restore", "--yes")
    assert advice in result["notes"][0]
    assert world.texts(session, "--snapshot", "now") == ["c", "Done."]


def test_a_row_that_a_newer_table_would_refuse_is_left_to_cline(world, sdk):
    session = sdk.chat("c")
    world.snapshot()
    sdk.delete(session)
    sql(sdk.database, "DROP TABLE sessions; CREATE TABLE sessions (session_id, messages_path, new NOT NULL)")
    assert world.restore() == {session: "restore"}
    assert (sdk.rows(), sdk.manifest(session).exists()) == ({}, True)


def test_a_classic_task_that_was_resumed_is_one_chat(world, classic, sdk):
    task = classic.chat("c", "one", "two")
    world.snapshot()
    sdk.chat("c", "three", "four", session=task)
    assert world.changes() == {task: "moved"}
    assert world.texts(task) == ["one", "two", "three", "four"]
    world.snapshot()
    classic.delete(task)
    assert world.changes() == {task: "shrunk"}
    sdk.delete(task)
    world.restore()
    assert classic.listed() == sdk.listed() == {task}


def test_folders_that_variables_name(world, monkeypatch, tmp_path):
    monkeypatch.delenv("CHATBAK_HOME")
    monkeypatch.setenv("CLINE_SESSION_DATA_DIR", str(tmp_path / "chats"))
    monkeypatch.setenv("CLINE_DB_DATA_DIR", str(tmp_path / "databases"))
    sdk = SdkHome(tmp_path / "own-home", tmp_path / "chats", tmp_path / "databases/sessions.db")
    session = sdk.chat("c")
    assert world.snapshot("--tool", "cline", "--if-open", "live")["tools"]["cline"]["chats"] == 1
    sdk.delete(session)
    plan = world.json("restore", "--dry-run")["actions"]
    assert [action["path"] for action in plan] == [
        str(path) for path in (sdk.transcript(session), sdk.manifest(session), sdk.database)
    ]
