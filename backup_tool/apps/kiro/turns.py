"""Gives messages the same ids in all of Kiro's formats, so that a converted chat is recognised.

If a conversion changes the words, and Kiro removes the original, the chat is reported as lost.
"""

from collections.abc import Iterable
from typing import Any, ClassVar

from backup_tool.model.message import ContentIds, Message, Tally
from backup_tool.toolkit.copies import Copy
from backup_tool.toolkit.fields import text_at
from backup_tool.toolkit.unread import is_known

UNNAMED = "New Session"
"""The title of a chat that was opened and never used."""


class KiroCopy(Copy):
    """A chat in any of Kiro's formats."""

    has_stable_pieces: ClassVar[bool] = True
    """Whether each piece of a reply gets an id too. It cannot if a conversion may cut replies differently."""

    def tally(self) -> Tally:
        return self._tally_turns(self.messages())[0]

    def _tally_turns(self, messages: Iterable[Message]) -> tuple[Tally, list[str]]:
        """Return a tally of the messages, and outline ids that come from their words and not from Kiro.

        Each prompt gets one id, and another once it is answered.
        """
        tally, content = Tally(), ContentIds()
        ids, prompt, turn = [], "", ""

        def note(name: str, slot: str, words: list[str]) -> None:
            """Add an id. White space does not count for its size, as a conversion may change that."""
            ids.append(name)
            tally.slots[name] = slot
            tally.sizes[name] = tally.sizes.get(name, 0) + sum(map(len, words))

        for message in filter(is_known, messages):
            tally.add(message)
            slot, words = f"words of {message.slot or message.id}", message.text.split()
            if message.role == "user":
                prompt, turn = content.next("prompt", *words), slot
                note(prompt, slot, words)
                continue
            if not self.has_stable_pieces:
                note(f"{prompt} answered", f"answer to {turn}", words)
                continue
            # The pieces have the sizes. One of 0 here would make a converted chat look blanked.
            ids.append(f"{prompt} answered")
            tally.slots[ids[-1]] = f"answer to {turn}"
            if message.text:
                note(content.next("reply", *words), slot, words)
            ids += (content.next("tool") for _ in message.tools)
        return tally, ids


def text_of(content: Any) -> str:
    """Return the text of a message's content, which is a string or a list of blocks."""
    if not isinstance(content, list):
        return text_at(content)
    return "\n\n".join(filter(None, (text_at(block) or text_at(block, "text") for block in content)))
