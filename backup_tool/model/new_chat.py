"""A chat for an app to take as a new one of its own, in a form that every model's API accepts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple
from uuid import uuid4

from backup_tool.model.chat import Chat
from backup_tool.model.message import Message, Tally
from backup_tool.model.view import Tree


class Exchange(NamedTuple):
    """A prompt and the reply to it. Both are plain text, and neither is blank."""

    prompt: str
    reply: str


@dataclass(frozen=True)
class NewChat:
    """What a new chat says, and where it belongs."""

    title: str
    project: str
    """A folder on this computer, with its links resolved."""
    exchanges: Sequence[Exchange]
    time: int
    """When it ends."""

    def messages(self) -> Iterator[Message]:
        """Yield the prompts and replies in turn, each with a new UUID, a millisecond apart."""
        texts = (text for exchange in self.exchanges for text in exchange)
        for number, text in enumerate(texts):
            yield Message(str(uuid4()), "assistant" if number % 2 else "user", text, time=self.start + number)

    @property
    def start(self) -> int:
        return self.time - 2 * len(self.exchanges)

    def stored_as(self, tree: Tree, path: str, chat_id: str) -> Chat:
        """Describe it for a plan, as the chat with this id in this file."""
        chat = tree.chat(path, chat_id, Tally.of(self.messages()))
        return replace(chat, title=self.title, project=self.project)
