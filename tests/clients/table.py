"""One row for each real client that `test_every_client.py` plays its scenes with."""

from collections.abc import Callable
from dataclasses import dataclass, field

from tests.clients.other_registries import EditorSandbox, PypiSandbox
from tests.clients.sandbox import Sandbox
from tests.support.world import sql


@dataclass(frozen=True)
class Row:
    """A client, and what it lacks."""

    driver: str
    """The name of its class, which `inside.py` lists."""
    light: bool = False
    """Whether it is cheap enough for every run of CI."""
    heavy: bool = False
    """Whether it is so dear that only `.ci/full` runs it."""
    lose_list: Callable | None = None
    """Takes a home, and empties the app's list while its chats stay."""
    lacks: dict[str, str] = field(default_factory=dict)
    """For each scene that cannot be played, the reason."""
    tool_prompt: str = "Check the build [shell]"
    """A prompt that makes the mock model call a tool."""
    tool_input: str = "echo hello from the tool"
    """What chatbak has to show of that call."""
    sandbox: Callable = Sandbox
    """Takes the driver's name, a home and a project, and installs the client."""


def empty_the_codex_index(home):
    sql(home / ".codex/state_5.sqlite", "DELETE FROM threads")


def delete_clines_history(home):
    (home / ".cline/data/state/taskHistory.json").unlink()


def bury_clines_rows(home):
    """Cline lists a session that has no row, but only until other rows fill a page of its history."""
    database = home / ".cline/data/db/sessions.db"
    sql(database, "DELETE FROM sessions WHERE rowid > (SELECT min(rowid) FROM sessions)")
    sql(
        database,
        """UPDATE sessions SET prompt = NULL, started_at = '2020-01-01T00:00:00.000Z';
        CREATE TEMP TABLE one AS SELECT * FROM sessions; DELETE FROM sessions;"""
        + "UPDATE one SET session_id = hex(randomblob(8)); INSERT INTO sessions SELECT * FROM one;" * 50,
    )


def empty_the_vs_code_index(home):
    for database in home.glob(".config/Code/User/workspaceStorage/*/state.vscdb"):
        sql(database, "DELETE FROM ItemTable")


def spoil_one_of_zeds_times(home):
    first = "(SELECT min(id) FROM threads)"
    sql(
        home / ".local/share/zed/threads/threads.db", f"UPDATE threads SET updated_at = '' WHERE id = {first}"
    )


FILES_ARE_THE_LIST = {"lost_list": "it lists the files that it finds"}
ROWS_ARE_THE_LIST = {"lost_list": "a chat's row in the list is the chat"}
ONE_HOME = {"another_home": "each start takes long, and a moved project shows as much"}
ROWS = [
    Row("Antigravity", heavy=True, lacks={"lost_list": "the SDK has no list"}, sandbox=PypiSandbox),
    Row("Cline", heavy=True, lose_list=bury_clines_rows),
    Row("ClineClassic", heavy=True, lose_list=delete_clines_history),
    Row("VsCode", heavy=True, lose_list=empty_the_vs_code_index, lacks=ONE_HOME, sandbox=EditorSandbox),
    Row("Zed", heavy=True, lose_list=spoil_one_of_zeds_times, lacks=ONE_HOME, sandbox=EditorSandbox),
    Row("ClaudeCode", light=True, lacks=FILES_ARE_THE_LIST),
    Row("Codex", light=True, lose_list=empty_the_codex_index),
    Row("CopilotCli", lacks=FILES_ARE_THE_LIST),
    Row("Gemini", lacks=FILES_ARE_THE_LIST),
    Row("Kilo", lacks=ROWS_ARE_THE_LIST),
    Row("OpenCode", lacks=ROWS_ARE_THE_LIST),
    Row("OpenCode2", lacks=ROWS_ARE_THE_LIST),
    Row("Pi", lacks=FILES_ARE_THE_LIST),
    Row("Qwen", lacks=FILES_ARE_THE_LIST),
]
