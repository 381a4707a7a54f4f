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
        copies = (copy for tree in view for copy in self.copies(tree))
        with_content = (c for c in copies if c.path in c.tree.files and c.tree.files[c.path].size)
        known = {self.same_chat(copy.id) for copy in with_content}
        readers = (sessions, cli_logs, workspace_sessions)
        traces = (trace for tree in view for reader in readers for trace in reader.read_traces(tree))
        return (t for t in traces if t.id not in present and self.same_chat(t.id) not in known)

    def same_chat(self, chat_id: str) -> str:
        """Return the UUID in an id, to which a conversion to the current format can add.

        A converted chat keeps the id from its last snapshot. Without that, as with `--deep`, the old id
        counts as vanished if Kiro has removed the original.
        """
        match = _CONVERTED.fullmatch(chat_id.lower())
        return match[1] if match else chat_id
