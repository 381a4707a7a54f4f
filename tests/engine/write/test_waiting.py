import pytest

from backup_tool import Chatbak, Progress
from backup_tool.errors import TargetChanged
from backup_tool.repo.lock import Access
from tests.support.world import linux_only, write


class Meanwhile(Progress):
    """Takes the next of its steps each time that chatbak waits."""

    def __init__(self, *steps):
        self.steps = list(steps)

    def waiting(self):
        self.steps.pop(0)()


@linux_only
@pytest.mark.parametrize("command", ["restore", "undo"])
def test_a_wait_lets_snapshots_go_on_and_outlasts_one(world, cursor, claude, start_cursor, command):
    cursor.chat("c")
    world.snapshot()
    cursor.delete("c")
    if command == "undo":
        world.restore()
    editor = start_cursor()
    plan = world.json(command, "--wait", "--dry-run")
    assert plan["open_apps"] == [{"tool": "cursor", "pids": [editor.pid]}]
    assert plan["summary"][0].endswith(" Cursor:")
    other_run = world.api()._context.repository(Access.WRITE)

    def save_then_quit():
        claude.chat("new")
        assert world.snapshot()["tools"]["claude-code"]["chats"] == 1
        editor.kill()
        editor.wait()
        other_run.__enter__()

    meanwhile = Meanwhile(save_then_quit, lambda: other_run.__exit__(None, None, None))
    chatbak = Chatbak(world.repo, world.home, config=world.config, progress=meanwhile)
    assert getattr(chatbak, command)(wait=True).applied
    assert (meanwhile.steps, "c" in cursor.sidebar()) == ([], command == "restore")


def quitting_after(world, editor, step):
    """Returns an API whose first wait sees this step taken, and the editor quit."""

    def step_and_quit():
        step()
        editor.kill()
        editor.wait()

    return Chatbak(world.repo, world.home, config=world.config, progress=Meanwhile(step_and_quit))


@linux_only
@pytest.mark.parametrize("command", ["restore", "restore_exactly"])
def test_latest_stays_the_snapshot_that_it_was_before_the_wait(world, cursor, start_cursor, command):
    cursor.chat("c", "one", "two")
    cursor.chat("other")
    world.snapshot()
    cursor.delete("c")
    chatbak = quitting_after(world, start_cursor(), lambda: world.snapshot("--if-open", "live"))
    getattr(chatbak, command)("latest", wait=True)
    assert "c" in cursor.sidebar()


@linux_only
def test_an_undo_that_waited_does_not_take_back_a_later_command(world, cursor, claude, start_cursor):
    cursor.chat("c")
    claude.chat("later")
    world.snapshot()
    cursor.delete("c")
    world.restore()
    claude.delete("later")
    chatbak = quitting_after(world, start_cursor(), world.restore)
    with pytest.raises(TargetChanged, match="nothing was undone"):
        chatbak.undo(wait=True)
    assert ("c" in cursor.sidebar(), claude.paths["later"].exists()) == (True, True)


def test_within_refuses_a_plan_that_has_grown_and_takes_one_that_has_shrunk(world, claude):
    for name in ("agreed", "deleted-on-purpose", "kept"):
        claude.chat(name)
    world.snapshot()
    claude.delete("agreed")
    narrow = write(world.folder / "narrow.json", world.json("restore", "--dry-run"))
    claude.delete("deleted-on-purpose")
    wide, before = write(world.folder / "wide.json", world.json("restore", "--dry-run")), world.state()
    error = world.json("restore", "--yes", "--within", narrow, code=1)["error"]
    assert (error["code"], "deleted-on-purpose" in error["message"]) == ("target-changed", True)
    assert "is not a plan" in world.run("restore", "--yes", "--within", write(narrow, "[]"), code=2).err
    assert world.state() == before
    world.run("dismiss", "deleted-on-purpose")
    assert [chat["id"] for chat in world.json("restore", "--yes", "--within", wide)["chats"]] == ["agreed"]
