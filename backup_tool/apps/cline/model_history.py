"""A task's file of what the model is sent. Without it, the task is shown but cannot be continued."""

from collections.abc import Iterator
from itertools import groupby

from backup_tool.apps.cline.messages import read_shown
from backup_tool.model.draft import Draft
from backup_tool.system.jsontext import Json
from backup_tool.toolkit.record_file import RecordFile, ids_at


class EmptyModelHistory(RecordFile):
    """One that is valid and has no messages. It can be made again from what the window shows."""

    has_records = False
    flaw = "holds none of the task's messages"

    def __init__(self, sent: RecordFile, shown: RecordFile) -> None:
        super().__init__(sent.tree, sent.path, ids_at("id"))
        self._shown = shown

    @property
    def is_torn(self) -> bool:
        return True

    def mend(self, draft: Draft, owner: str | None) -> None:
        draft.put(self.tree, self.path, self.with_records({}, self._from_the_window), owner)
        draft.note(f"{self.tree.root.path / self.path} gets the prompts and replies, but no tool results.")

    def _from_the_window(self) -> Iterator[Json]:
        said = (each for each in read_shown(self._shown) if each.text and each.role in ("user", "assistant"))
        for position, (role, turn) in enumerate(groupby(said, lambda message: message.role)):
            text = "\n\n".join(message.text for message in turn)
            if role == "user":
                tag = "user_message" if position else "task"
                text = f"<{tag}>\n{text}\n</{tag}>"
            yield {"role": role, "content": [{"type": "text", "text": text}]}
