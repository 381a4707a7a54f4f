"""Two projects whose paths give one name to the folder in which an app keeps their data."""

import pytest

from tests.engine.erase.conftest import PRIVATE, erase, holders
from tests.engine.privacy.test_unlisted import desktop_of
from tests.support.cursor import line
from tests.support.world import write

pytestmark = pytest.mark.slow

PAIRS = [("/a/b", "/a-b"), ("/a-b", "/a/b"), ("/code/日本", "/code/中文")]


@pytest.fixture(params=PAIRS)
def projects(request):
    return request.param


@pytest.fixture(params=["ignore", "erase"])
def withhold(request, world, projects):
    """Ignore or erase the first project, and return all that the command says."""

    def run():
        if request.param == "ignore":
            said = world.json("ignore", projects[0], code=None)
            world.snapshot()
        else:
            world.snapshot()
            said = erase(world, "--project", projects[0])
        return str(said)

    return run


def test_the_other_keeps_its_chats_in_cursor(world, cursor, projects, withhold):
    private, other = projects
    cursor.chat("private", *PRIVATE, project=private)
    output = cursor.transcript("whole", other).parents[2] / "agent-tools/output.txt"
    cursor.chat("whole", "Look", f"It is in {write(output, 'Output of a tool')}", project=other)
    cursor.chat("unlisted", "An unlisted question", project=other, listed=False)
    cursor.chat("remnant", "A deleted question", project=other, listed=False)
    cursor.remove("*:remnant*")
    said = withhold()
    assert world.chats("--snapshot", "latest").keys() == {"whole", "unlisted", "remnant"}
    assert holders(world, "Output of a tool")
    assert holders(world, "Initech") == []
    assert f"{other} is filed under the same name" in said


def test_the_other_keeps_its_chats_in_cursors_agent(world, cursor, projects, withhold):
    private, other = projects
    cursor.chat("private", *PRIVATE, project=private)
    write(cursor.transcript("agent", other), line("user", "A question to the agent"))
    cursor.cli_chat("agent", "A question to the agent", project=other)
    withhold()
    assert [chat["tool"] for chat in world.chats("--snapshot", "latest").values()] == ["cursor-cli"]
    assert holders(world, "Initech") == []


@pytest.mark.parametrize("has_transcript", [True, False])
def test_the_other_keeps_the_files_of_cursors_agent(world, cursor, projects, withhold, has_transcript):
    private, other = projects
    cursor.chat("private", *PRIVATE, project=private)
    transcript = cursor.transcript("agent", other)
    output = write(transcript.parents[2] / "agent-tools/output.txt", "Output of a tool")
    if has_transcript:
        write(transcript, line("user", "Look") + line("assistant", f"It is in {output}"))
    cursor.cli_chat("agent", "Look", f"It is in {output}", project=other)
    world.snapshot()
    withhold()
    world.run("restore", "latest", "--to", world.folder / "out")
    assert [path.name for path in (world.folder / "out").rglob("*.txt")] == ["output.txt"]
    assert world.chats("--snapshot", "latest").keys() == {"agent"}


def test_the_other_keeps_its_chats_and_notes_in_claude_code(world, claude, projects, withhold):
    private, other = projects
    claude.chat("private", *PRIVATE, project=private)
    claude.chat("other", project=other)
    [folder] = (world.home / ".claude/projects").iterdir()
    write(folder / "memory/MEMORY.md", "A note of either")
    withhold()
    assert world.chats("--snapshot", "latest").keys() == {"other"}
    assert holders(world, "A note of either")
    assert holders(world, "Initech") == []


def test_the_agents_chat_stays_when_it_arrives_from_another_machine(world, cursor):
    (there, desktop), drive = desktop_of(world), world.folder / "drive"
    there.chat("private", *PRIVATE, project="/a/b")
    there.cli_chat("agent", "A question to the agent", project="/a-b")
    write(there.transcript("agent", "/a-b"), line("user", "A question to the agent"))
    world.snapshot(*desktop)
    world.run("push", drive, "--no-encrypt", *desktop)
    cursor.chat("known", project="/a/b")
    world.snapshot()
    erase(world, "--project", "/a/b")
    [pulled] = world.json("pull", drive)["snapshots"]
    assert world.chats("--snapshot", pulled["id"]).keys() == {"agent"}
