"""Finds Kiro's chats in all of its formats."""

import re
from collections.abc import Container, Iterator

from backup_tool.apps.kiro import cli_database, cli_logs, sessions, workspace_sessions
from backup_tool.model.findings import Trace
from backup_tool.model.view import Tree, View
from backup_tool.toolkit.copies import Copy, CopyReader

# Two underscores in a row mark a subagent, which is another chat.
_CONVERTED = re.compile(r"(?:sess_|cli_)?([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})(?:_[^_]+)*")


class KiroReader(CopyReader):
    """Reads every format, and knows a chat that was converted from one to another."""

    def copies(self, tree: Tree) -> Iterator[Copy]:
        for reader in (sessions, cli_logs, workspace_sessions, cli_database):
            yield from reader.find(tree)

    def traces(self, view: View, present: Container[str]) -> Iterator[Trace]:
        known = {self.same_chat(copy.id) for tree in view for copy in self.copies(tree)}
        traces = (trace for tree in view for trace in workspace_sessions.read_traces(tree))
        return (trace for trace in traces if self.same_chat(trace.id) not in known)

    def same_chat(self, chat_id: str) -> str:
        """Return the UUID in an id, to which a conversion to the current format can add.

        A converted chat keeps the id from its last snapshot. Without that, as with `--deep`, the old id
        counts as vanished if Kiro has removed the original.
        """
        match = _CONVERTED.fullmatch(chat_id.lower())
        return match[1] if match else chat_id
