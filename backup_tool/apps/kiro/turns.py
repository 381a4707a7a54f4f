"""What Kiro's formats have in common, so that a converted chat is recognised."""

from collections.abc import Iterable
from typing import Any

from backup_tool.model.chat import ContentIds, Message, Tally
from backup_tool.toolkit.fields import text_at


def tally_turns(messages: Iterable[Message], *, in_detail: bool = True) -> tuple[Tally, list[str]]:
    """Also gives ids that outlast a conversion, since they come from the words and not from Kiro.

    There is one for each prompt and one for its being answered; `in_detail`, one for each piece of a reply.
    """
    tally, content = Tally(), ContentIds()
    ids, prompt, turn = [], "", ""

    def note(name: str, slot: str, words: list[str]) -> None:
        """White space is left out of the size, as a conversion may change it."""
        ids.append(name)
        tally.slots[name] = slot
        tally.sizes[name] = tally.sizes.get(name, 0) + sum(map(len, words))

    for message in messages:
        tally.add(message)
        slot, words = f"words of {message.slot or message.id}", message.text.split()
        if message.role == "user":
            prompt, turn = content.next("prompt", *words), slot
            note(prompt, slot, words)
            continue
        if not in_detail:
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
    """A message's content is a text, or a list of blocks."""
    if not isinstance(content, list):
        return text_at(content)
    return "\n\n".join(filter(None, (text_at(block) or text_at(block, "text") for block in content)))
