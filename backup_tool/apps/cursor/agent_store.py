"""Chats that have a small database to themselves: the CLI's, and the editor's host store."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from backup_tool.apps.chat import ContentIds, Message, Outline, Tally
from backup_tool.apps.cursor import blob_graph

_THE_STATE = "the state"


@dataclass(frozen=True)
class AgentStore:
    root_id: str
    fetch: blob_graph.Fetch
    blob_ids: Collection[str]

    def messages(self) -> Iterator[Message]:
        state = self.fetch(self.root_id) or b""
        return blob_graph.read_messages(blob_graph.message_ids(state, self.fetch), self.fetch)

    def examine(self) -> tuple[Tally, Outline, str | None]:
        """Read every message, and return their sum, the outline, and what is wrong if anything."""
        # The agent swaps its system prompt from turn to turn, which is no change to the chat.
        tally = Tally.of(message for message in self.messages() if message.role != "system")
        state = self.fetch(self.root_id)
        needed = set(blob_graph.required_ids(state or b""))
        missing = needed.difference(self.blob_ids) if state is not None else {_THE_STATE}
        # Blobs are never deleted, so a message that was rewound is still among them.
        kept = {ContentIds().next(blob_id) for blob_id in self.blob_ids}
        parts = needed - missing | ({_THE_STATE} - missing)
        ids = ContentIds()
        gaps = [ids.next(i) for i in blob_graph.message_ids(state or b"", self.fetch) if i in missing]
        outline = Outline.of(tally.ids, kept.difference(tally.ids), parts, [*missing, *gaps])
        return tally, outline, f"{len(missing)} of the blobs that it needs are missing" if missing else None
