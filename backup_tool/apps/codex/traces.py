"""What Codex's prompt history and index still say of chats whose rollouts are gone."""

from collections.abc import Container, Iterator
from contextlib import suppress

from backup_tool.apps.codex.home import Home, homes
from backup_tool.apps.codex.index import STATE, THREADS, ThreadIndex
from backup_tool.errors import Unreadable
from backup_tool.model.findings import Trace
from backup_tool.model.view import View
from backup_tool.sqlite.rows import Row, Table
from backup_tool.toolkit import prompt_history
from backup_tool.toolkit.cells import instant_in, text_in


def read_traces(view: View, present: Container[str]) -> Iterator[Trace]:
    with_files = {thread_id for home in homes(view) for thread_id in home.threads}
    for home in homes(view):
        traces = prompt_history.read_traces(home.tree, present, chat="session_id", text="text", time="ts")
        for row in _rows(home):
            thread_id, prompt = text_in(row, "id"), text_in(row, "first_user_message")
            if (prompt or row.get("name")) and "subagent" not in text_in(row, "source"):
                trace = traces.setdefault(
                    thread_id, Trace(home.databases, home.database(STATE) or "", thread_id)
                )
                trace.project, trace.time = text_in(row, "cwd"), instant_in(row, "updated_at")
                if prompt and not trace.prompts:
                    trace.add_prompt(prompt, instant_in(row, "created_at"))
        index = ThreadIndex(home)
        for thread_id in traces.keys() - with_files:
            traces[thread_id].title = index.name(thread_id)
            yield traces[thread_id]


def _rows(home: Home) -> Iterator[Row]:
    if path := home.database(STATE):
        with suppress(Unreadable), home.databases.database(path) as connection:
            yield from Table(connection, THREADS).select()
