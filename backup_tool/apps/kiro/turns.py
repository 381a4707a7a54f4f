"""What Kiro's formats have in common, so that a converted chat is recognised."""

from collections.abc import Iterable
from typing import Any

from backup_tool.apps.chat import ContentIds, Message, Tally
from backup_tool.apps.fields import text_at


def tally_turns(messages: Iterable[Message], *, in_detail: bool = True) -> tuple[Tally, list[str]]:
    """Also gives ids that outlast a conversion, since they come from the words and not from Kiro.

    There is one for each prompt and one for its being answered; `in_detail`, one for each piece of a reply.
    """
    tally, content = Tally(), ContentIds()
    ids, prompt = [], ""
    for message in messages:
        tally.add(message)
        if message.role == "user":
            ids.append(prompt := content.next("prompt", *message.text.split()))
            continue
        ids.append(f"{prompt} answered")
        if in_detail:
            ids += [content.next("reply", *message.text.split())] if message.text else []
            ids += (content.next("tool") for _ in message.tools)
    return tally, ids


def text_of(content: Any) -> str:
    """A message's content is a text, or a list of blocks."""
    if not isinstance(content, list):
        return text_at(content)
    return "\n\n".join(filter(None, (text_at(block) or text_at(block, "text") for block in content)))
