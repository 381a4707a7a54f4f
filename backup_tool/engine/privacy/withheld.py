"""Gathers what the user keeps out of the backup: ignored projects, erased chats and erased secrets."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, BinaryIO, Protocol, Self

from xxhash import xxh3_64_hexdigest

from backup_tool.apps.registry import APPS
from backup_tool.engine.context import Context
from backup_tool.engine.privacy.exclusions import Exclusions
from backup_tool.engine.privacy.left_out import NO_OUTLINE, LeftOutChats
from backup_tool.engine.privacy.projects import Projects, needed_by_others, with_subagents, without_links
from backup_tool.engine.views.catalogue import read_catalogue
from backup_tool.errors import Unreadable
from backup_tool.model.app import App, Reading
from backup_tool.model.chat import Chat
from backup_tool.model.message import Message, ToolCall, as_title
from backup_tool.model.stores import Database
from backup_tool.model.view import View
from backup_tool.repo.repository import Repository

if TYPE_CHECKING:
    from backup_tool.engine.privacy.erased_secrets import ErasedSecrets


class Snapshots(Protocol):
    """What `History` can tell of the chats that are to be left out."""

    def last_rules(self, tool: str) -> str | None: ...

    def last_versions(self, tool: str) -> list[Chat]: ...


@dataclass
class Withheld:
    """The ignored projects and the erasures. It is false if there are none, and then nothing is filtered."""

    projects: Projects = field(default_factory=Projects)
    exclusions: Exclusions = field(default_factory=lambda: Exclusions(None))
    left_out: LeftOutChats = field(default_factory=lambda: LeftOutChats(None))
    snapshots: Snapshots | None = None
    _recalled: set[str] = field(default_factory=set, init=False)
    _last_versions: dict[str, list[Chat]] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, context: Context, repository: Repository | None, snapshots: Snapshots | None = None) -> Self:
        # Some apps record a project as it was opened, and others with its links resolved.
        folders = {*context.config.ignore, *map(without_links, context.config.ignore)}
        projects = Projects(sorted(folders), any_case=context.machine.os != "linux")
        return cls(projects, Exclusions(repository), LeftOutChats(context.run_folder / "left out"), snapshots)

    def __bool__(self) -> bool:
        return bool(self.projects or self.exclusions)

    @cached_property
    def rules(self) -> list[str]:
        """A name for each ignored folder and each erasure."""
        return sorted([*self.projects.digests, *(erasure.id for erasure in self.exclusions.erasures)])

    @cached_property
    def name(self) -> str | None:
        """A digest of the rules. What was stored under other ones has to be read again."""
        return xxh3_64_hexdigest(" ".join(self.rules).encode()) if self.rules else None

    def has_chats_in(self, tool: str) -> bool:
        """Say whether any chat of a tool can be withheld."""
        return bool(self.projects) or any(map(self.exclusions.ids_in, family_of(tool)))

    @cached_property
    def secrets(self) -> "ErasedSecrets | None":
        if not self.exclusions.has_secrets:
            return None
        from backup_tool.engine.privacy.erased_secrets import ErasedSecrets  # slow to import

        return ErasedSecrets(self.exclusions)

    def also_ignoring(self, digests: Iterable[str]) -> Self:
        """Return these rules with the projects that a snapshot left out."""
        own = self.projects
        return replace(self, projects=Projects(own.folders, {*own.digests, *digests}, any_case=own.any_case))

    def ids_in(self, tool: str, chats: Sequence[Chat] = (), *, are_current: bool = True) -> set[str]:
        """Return the ids that are withheld among a tool's chats, and those known from before.

        A companion's count too, since one app can keep a copy of another's chat. Unless the chats
        `are_current`, one that has moved into an ignored project since is withheld as well.
        """
        family = family_of(tool)
        erased = {chat_id for name in family for chat_id in self.exclusions.ids_in(name)}
        erased -= self.moved_out_in(tool, chats)
        earlier = [chat for name in family for chat in self._remembered(name)]
        placed = {chat.id for chat in chats if chat.project and not chat.remnant}
        # Another app's copy of a chat may only guess at its project.
        earlier = [
            c for c in earlier if not (c.id in placed and (are_current or (c.remnant and c.tool != tool)))
        ]
        return with_subagents([*chats, *earlier], erased, self.projects)

    def moved_out_in(self, tool: str, chats: Sequence[Chat]) -> set[str]:
        """Return the ids of the chats that were found in an erased project, and are in another by now."""
        found, family = self.exclusions.found, family_of(tool)
        earlier: list[Chat] = []  # one that is unlisted or deleted goes by the last project that it had
        for name in sorted({key.tool for key in found}.intersection(family)):
            if self.snapshots and name not in self._last_versions:
                self._last_versions[name] = [c for c in self.snapshots.last_versions(name) if c.key in found]
            earlier += self._last_versions.get(name, ())
        return self.exclusions.found_elsewhere(family, [*earlier, *chats])

    def _remembered(self, tool: str) -> Iterable[Chat]:
        """Return the chats that are left out. The snapshots tell of them until one has followed these rules.

        A prompt history still names those that only old snapshots hold, and an unlisted one has no project.
        """
        if self.projects and self.snapshots and tool not in self._recalled:
            self._recalled.add(tool)
            if self.left_out.is_missing(tool) or self.snapshots.last_rules(tool) != self.name:
                self.remember(tool, self.snapshots.last_versions(tool))
        return self.left_out.chats(tool).values()

    def remember(self, tool: str, chats: Sequence[Chat]) -> None:
        """Note those of some chats that are withheld, and not known yet."""
        hidden = self.hidden_in(tool, chats)
        self.left_out.note_unread(tool, (chat for chat in chats if chat.id in hidden))

    def hidden_in(self, tool: str, chats: Sequence[Chat], *, are_current: bool = True) -> set[str]:
        """Return the ids that no list may show. A chat that another one cannot do without is shown."""
        if not self.has_chats_in(tool):
            return set()
        hidden = self.ids_in(tool, chats, are_current=are_current)
        return hidden - {needed.id for needed, _ in needed_by_others(chats, hidden)}

    def shows(self, chat: Chat) -> bool:
        """Say whether to show a chat that no catalogue has, such as a trace in a prompt history."""
        return chat.id not in self.hidden_in(chat.tool, [chat], are_current=False)

    def read_chats(self, app: App, view: View, reading: Reading) -> list[Chat]:
        """Return every chat on disk. An unchanged withheld one comes from memory, without its words."""
        chats = self._read_chats(app, view, reading)
        if not self.secrets:
            return chats
        known = {chat.id: chat.title for chat in reading.known.values()}
        return [c if known.get(c.id) == c.title else self._with_safe_title(app, view, c) for c in chats]

    def _with_safe_title(self, app: App, view: View, chat: Chat) -> Chat:
        """Cut a title anew from the masked prompt, as an erased secret is recognised only when whole.

        Only a database needs this. Any other file is masked as it is opened.
        """
        if chat.title.endswith("…") and isinstance(app.allow_list.rule_for(chat.store.path), Database):
            with suppress(Unreadable):
                prompts = (m.text for m in app.reader.messages(view, chat) if m.role == "user")
                if as_title(prompt := next(filter(str.strip, prompts), "")) == chat.title:
                    return replace(chat, title=as_title(self.masked_text(prompt)))
        return chat

    def _read_chats(self, app: App, view: View, reading: Reading) -> list[Chat]:
        if not self.has_chats_in(app.name):
            return read_catalogue(app, view, reading)
        remembered = {name: chat for name, chat in self.left_out.chats(app.name).items() if chat.fingerprint}
        chats = read_catalogue(app, view, replace(reading, known={**remembered, **reading.known}))
        hidden = self.hidden_in(app.name, chats)
        if any(chat.outline is NO_OUTLINE and chat.id not in hidden for chat in chats):
            return read_catalogue(app, view, reading)
        return chats

    @property
    def mask(self) -> Callable[[BinaryIO], BinaryIO] | None:
        """The function that turns an open file into one without the erased secrets, if there are any."""
        return self.secrets.stream if self.secrets else None

    def masked_text(self, text: str) -> str:
        return self.secrets.text(text) if self.secrets else text

    def masked_message(self, message: Message) -> Message:
        mask = self.masked_text
        tools = tuple(ToolCall(call.name, mask(call.input), mask(call.output)) for call in message.tools)
        thinking = None if message.thinking is None else mask(message.thinking)
        edited = tuple(map(mask, message.edited))
        return replace(message, text=mask(message.text), thinking=thinking, tools=tools, edited=edited)


def family_of(tool: str) -> tuple[str, ...]:
    """Return a tool and those that can keep a copy of its chats."""
    return (tool, *APPS[tool].companions) if tool in APPS else (tool,)
