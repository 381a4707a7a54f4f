import pytest

from backup_tool import Chatbak, Progress
from backup_tool.repo.lock import Access
from tests.support.world import linux_only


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
