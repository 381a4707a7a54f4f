"""Chats that have a small database to themselves: the CLI's, and the editor's host store."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from backup_tool.apps.cursor import blob_graph
from backup_tool.model.chat import ContentIds, Message, Outline, Tally
from backup_tool.system import jsontext
from backup_tool.toolkit.unread import is_real_content, prose_in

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
        listed = {ids.next(i): i for i in blob_graph.message_ids(state or b"", self.fetch)}
        unshown = {name: listed[name] for name in listed.keys() - set(tally.ids)}
        missing |= {i for i in needed.intersection(unshown.values()) if self._is_blank(i)}
        gaps = [name for name, blob_id in unshown.items() if blob_id in missing]
        outline = Outline.of(tally.ids, kept.difference(tally.ids), parts, [*missing, *gaps], tally=tally)
        return tally, outline, f"{len(missing)} of the blobs that it needs are missing" if missing else None

    def has_unread_content(self, tally: Tally) -> bool:
        """Say whether the blobs that should be messages, and gave none, hold real content."""
        ids, shown = ContentIds(), set(tally.ids)
        listed = blob_graph.message_ids(self.fetch(self.root_id) or b"", self.fetch)
        records = (jsontext.parse_object(self.fetch(i)) or {} for i in listed if ids.next(i) not in shown)
        return is_real_content(sum(prose_in(record) for record in records if "role" not in record))

    def _is_blank(self, blob_id: str) -> bool:
        return (self.fetch(blob_id) or b"").strip(b"\0 \n") in (b"", b"{}")
