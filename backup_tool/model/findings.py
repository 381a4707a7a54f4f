"""What `doctor` finds, as apps and the engine report it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from backup_tool.model.chat import Chat
from backup_tool.model.draft import Draft
from backup_tool.model.message import Message, Tally, as_title
from backup_tool.model.outline import Outline, OutlineRef
from backup_tool.model.view import Tree
from backup_tool.system.jsontext import Json

Kind = Literal[
    "corrupt",
    "unread",
    "set-aside",
    "unlisted",
    "other-workspace",
    "untitled-workspace",
    "other-provider",
    "damaged",
    "project-moved",
    "at-risk",
    "expiring",
    "transcript-only",
    "already-lost",
]
UNKNOWN_FOLDER = "NEW"
"""Stands in a command for a folder that only the user can name."""
Repair = Callable[[Sequence[Chat], Draft], None]
"""Plans the fix for those of a finding's chats that the user chose."""


def by_snapshots(_chats: Sequence[Chat], _draft: Draft) -> None:
    """Stand for a repair that the engine plans itself, by taking a snapshot or restoring from one."""


@dataclass(frozen=True)
class Finding:
    """One problem, the chats that have it, and how to fix it."""

    kind: Kind
    tool: str
    chats: Sequence[Chat]
    problem: str
    """What is wrong, in plain sentences."""
    fix: str
    """What `doctor --fix` does about it, or else what the user can do."""
    repair: Repair | None = None
    command: Sequence[str] = ()
    """The chatbak command to run next, if that is not `doctor --fix`."""

    @property
    def next_command(self) -> Sequence[str]:
        """The arguments of the chatbak command that mends this, or else of the one that tells more."""
        if self.repair:
            return ("doctor", "--fix", "--kind", self.kind, "--tool", self.tool)
        return self.command or ("doctor", "--kind", self.kind)

    def to_json(self) -> Json:
        return {
            "kind": self.kind,
            "tool": self.tool,
            "chats": [chat.to_json() for chat in self.chats],
            "problem": self.problem,
            "fix": self.fix,
            "fixable": self.repair is not None,
            "command": list(self.command),
        }


class Document(Protocol):
    """A JSON file that a chat needs, and that `doctor` can mend if it is torn."""

    @property
    def tree(self) -> Tree: ...

    @property
    def path(self) -> str: ...

    @property
    def name(self) -> str: ...

    @property
    def has_records(self) -> bool:
        """If not, it holds only facts such as a title, and nothing would show which of those a tear took."""

    @property
    def flaw(self) -> str:
        """What is wrong if it is torn, as the rest of a sentence that starts with the file."""

    @property
    def is_torn(self) -> bool: ...

    def mend(self, draft: Draft, owner: str | None) -> None: ...


@dataclass
class Trace:
    """What a prompt history or a list still says of a chat that is gone."""

    tree: Tree
    path: str
    id: str
    title: str = ""
    project: str | None = None
    time: int | None = None
    messages: list[Message] = field(default_factory=list)
    """What can still be read of it, which is usually only prompts."""

    def add_prompt(self, text: str, time: int | None) -> None:
        self.messages.append(Message(str(len(self.messages)), "user", text, time=time))

    def as_chat(self) -> Chat:
        tally = Tally.of(self.messages)
        left = "its prompts are" if self.messages else "its entry in a list is"
        if len(self.messages) > tally.prompts:
            left = "loose messages are"
        return Chat(
            tool=self.tree.root.tool,
            id=self.id,
            store=self.tree.store(self.path),
            outline=OutlineRef.to(Outline.of(tally.ids)),
            title=as_title(self.title) or tally.first_prompt,
            project=self.project or None,
            created=tally.first_time,
            updated=tally.last_time or self.time,
            prompts=tally.prompts,
            messages=len(self.messages),
            listed=False,
            remnant=True,
            damage=f"the chat is gone, and only {left} left",
        )
