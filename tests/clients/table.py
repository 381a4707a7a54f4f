"""One row for each real client that `test_every_client.py` plays its scenes with."""

from collections.abc import Callable
from dataclasses import dataclass, field

from tests.clients.sandbox import Sandbox
from tests.support.world import sql


@dataclass(frozen=True)
class Row:
    """A client, and what it lacks."""

    driver: str
    """The name of its class, which `inside.py` lists."""
    light: bool = False
    """Whether it is cheap enough for every run of CI."""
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


FILES_ARE_THE_LIST = {"lost_list": "it lists the files that it finds"}
ROWS_ARE_THE_LIST = {"lost_list": "a chat's row in the list is the chat"}
ROWS = [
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
