"""The MCP tools. Their docstrings are what the assistant reads. None of them can write to an app."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from pydantic import Field

from backup_tool import Entry, Transcript, Trim
from backup_tool.api import Chatbak
from backup_tool.library.export.formats import compact
from backup_tool.library.filters import FilterArguments
from backup_tool.library.labelling import Tagging
from backup_tool.library.transcript import redacted
from backup_tool.system.jsontext import Json

BUDGET = 20_000
"""Characters in one answer, unless the assistant asks for another size of page."""
_MOST_FILES = 20

_Chat = Annotated[str, Field(description="A chat's id, the start of one, its nickname or its title.")]
_App = Annotated[str, Field(description="Only this app's chats, named as in the `tool` field of a chat.")]
_Project = Annotated[str, Field(description="Only this project: its folder's full path or its name.")]
_Day = Annotated[str, Field(description="A day like 2026-03-31, `yesterday`, or an age like 7d.")]
_Limit = Annotated[int, Field(ge=1, le=200)]
_Offset = Annotated[int, Field(ge=0, description="`next_offset` of the last answer.")]
_FIELDS = (
    "id",
    "tool",
    "title",
    "project",
    "updated",
    "messages",
    "nickname",
    "tags",
    "parent",
    "lost",
    "change",
)


@dataclass(frozen=True)
class ChatTools:
    """Each public method is a tool. An instance serves one request."""

    chatbak: Chatbak
    redact: bool

    def search_chats(
        self,
        query: str,
        tool: _App = "",
        project: _Project = "",
        tag: str = "",
        role: Literal["", "user", "assistant", "system", "tool"] = "",
        since: _Day = "",
        until: _Day = "",
        lost: bool = False,
        case_sensitive: bool = False,
        tool_output: bool = False,
        semantic: Annotated[bool, Field(description="Also find chats that say it in other words.")] = False,
        limit: _Limit = 10,
        offset: _Offset = 0,
    ) -> Json:
        """Find chats by their words, the best first, lost ones included.

        Keywords or a question both work, and "double quotes" ask for an exact phrase. Chats that have every
        word come first. The others are marked `loose`, with the words that are `missing`.
        Give a hit's `message` to get_chat to read from there.
        """
        hits = self.chatbak.search(
            query,
            roles=_given(role),
            case_sensitive=case_sensitive,
            tool_output=tool_output,
            semantic=semantic,
            limit=offset + limit + 1,
            redact=self.redact,
            **_where(tool, project, tag, since, until, lost),
        )
        found = [
            self._brief(hit.entry)
            | {"source": hit.source, "message": hit.message, "snippet": hit.snippet.text}
            | ({"snapshot": hit.entry.shown_from} if hit.entry.shown_from else {})
            | _only(hit.to_json(), ("loose", "missing", "by_meaning"))
            for hit in hits
        ]
        return _page_of("hits", found, offset, limit)

    def list_chats(
        self,
        tool: _App = "",
        project: _Project = "",
        tag: str = "",
        since: _Day = "",
        until: _Day = "",
        sort: Literal["newest", "oldest", "messages"] = "newest",
        file: Annotated[str, Field(description="A file or folder: its full path, or the end of it.")] = "",
        limit: _Limit = 20,
        offset: _Offset = 0,
    ) -> Json:
        """List chats of all apps: those on disk, and the lost ones.

        To learn why a file is as it is, give `file`: the chats that edited it come before those that read it.
        """
        found = self.chatbak.chats(sort=sort, file=file or None, **_where(tool, project, tag, since, until))
        return self._chats(found, offset, limit)

    def get_chat(
        self,
        chat: _Chat,
        message: Annotated[int, Field(ge=1, description="The number of the message to start at.")] = 1,
        offset: Annotated[int, Field(ge=0, description="Where to go on in a message that was split.")] = 0,
        max_characters: Annotated[int, Field(ge=500, le=3 * BUDGET)] = BUDGET,
        include_tools: bool = False,
        include_thinking: bool = False,
        snapshot: Annotated[
            str, Field(description="A snapshot's id, or `now`. By default the best copy.")
        ] = "",
    ) -> Json:
        """Read one page of a chat. If there is a `next`, call again with its values to go on."""
        is_start = message == 1 and not offset
        trim = Trim(tools=include_tools, thinking=include_thinking, redact=self.redact)
        with self.chatbak.show(chat, snapshot or None, trim=trim, files=is_start) as transcript:
            text, following = _read_page(transcript, max_characters, message, offset)
        answer: Json = {"chat": self._brief(transcript.entry), "text": text, "next": following}
        if cuts := str(transcript.cuts):
            answer["cut_so_far"] = cuts
        return answer

    def list_projects(self, tool: _App = "", limit: _Limit = 50, offset: _Offset = 0) -> Json:
        """List the projects that have chats, the one with the most first."""
        projects = self.chatbak.projects(sizes=False, tools=_given(tool))
        fields = ("chats", "lost", "prompts", "updated", "tools")
        found = [{"project": name} | _only(totals.to_json(), fields) for name, totals in projects.items()]
        return _page_of("projects", found, offset, limit) | {"total": len(found)}

    def list_tags(self, limit: _Limit = 200, offset: _Offset = 0) -> Json:
        """List the tags in use, with the number of chats that have each."""
        found = [{"tag": tag, "chats": chats} for tag, chats in self.chatbak.tags().items()]
        return _page_of("tags", found, offset, limit) | {"total": len(found)}

    def list_lost_chats(
        self, tool: _App = "", project: _Project = "", limit: _Limit = 20, offset: _Offset = 0
    ) -> Json:
        """List the chats that are gone from their app, or cut short, and that a snapshot still holds."""
        return self._chats(self.chatbak.chats(**_where(tool, project, lost=True)), offset, limit)

    def preview_restore(
        self,
        chats: Sequence[_Chat] = (),
        tool: _App = "",
        project: _Project = "",
        limit: _Limit = 20,
        offset: _Offset = 0,
    ) -> Json:
        """Tell what restoring would do, by default for all lost chats. This writes nothing.

        Only the user can restore, by running `chatbak restore` in a terminal.
        """
        plan = self.chatbak.restore(chats=chats, tools=_given(tool), projects=_given(project), dry_run=True)
        found = [self._brief(Entry(o.chat)) | {"action": o.action, "detail": o.detail} for o in plan.chats]
        facts = {
            "total": len(found),
            "writes": len(plan.changes),
            "notes": plan.notes,
            "applied": plan.applied,
        }
        return _page_of("chats", found, offset, limit) | facts

    def set_nickname(self, chat: _Chat, nickname: str) -> Json:
        """Give a chat a unique name that works in place of its id. An empty one removes it."""
        return {"chat": self._brief(self.chatbak.set_nickname(chat, nickname or None))}

    def add_tags(self, chats: list[_Chat], tags: list[str]) -> Json:
        """Add tags to chats."""
        return self._tagged(self.chatbak.add_tags(tags, chats))

    def remove_tags(self, chats: list[_Chat], tags: list[str]) -> Json:
        """Take tags off chats."""
        return self._tagged(self.chatbak.remove_tags(tags, chats))

    def _tagged(self, result: Tagging) -> Json:
        return {"chats": self._chats(result.chats, 0, len(result.chats))["chats"], "changed": result.changed}

    def _chats(self, entries: Sequence[Entry], offset: int, limit: int) -> Json:
        found = [self._brief(entry) for entry in entries[: offset + limit + 1]]
        return _page_of("chats", found, offset, limit) | {"total": len(entries)}

    def _brief(self, entry: Entry) -> Json:
        files = entry.files or ()
        entry = replace(entry, files=files[:_MOST_FILES])
        fields = (redacted(entry) if self.redact else entry).to_json()
        return _only(fields | {"more_files": len(files[_MOST_FILES:])}, (*_FIELDS, "files", "more_files"))


Tool = Callable[..., Json]
READING: tuple[Tool, ...] = (
    ChatTools.search_chats,
    ChatTools.list_chats,
    ChatTools.get_chat,
    ChatTools.list_projects,
    ChatTools.list_tags,
    ChatTools.list_lost_chats,
    ChatTools.preview_restore,
)
LABELLING: tuple[Tool, ...] = (ChatTools.set_nickname, ChatTools.add_tags, ChatTools.remove_tags)


def _read_page(transcript: Transcript, size: int, message: int, offset: int) -> tuple[str, Json | None]:
    """Return at most `size` characters, and where the next page starts. Only a longer message is split."""
    text = ""
    for each in transcript:
        if transcript.number < message or not (body := compact(each)):
            continue
        start = offset if transcript.number == message else 0
        rest = f"[{transcript.number}] {body}"[start:]
        if len(text) + len(rest) > size:
            if text:
                return text, {"message": transcript.number, "offset": 0}
            return rest[:size], {"message": transcript.number, "offset": start + size}
        text += rest
    return text, None


def _given(value: str) -> list[str]:
    return [value] if value else []


def _where(
    tool: str, project: str, tag: str = "", since: str = "", until: str = "", lost: bool = False
) -> FilterArguments:
    return FilterArguments(
        tools=_given(tool), projects=_given(project), tags=_given(tag), since=since, until=until, lost=lost
    )


def _only(fields: Json, names: Sequence[str]) -> Json:
    return {name: fields[name] for name in names if fields[name]}


def _page_of(name: str, items: Sequence[Json], offset: int, limit: int) -> Json:
    """Return one page of items: as many as were asked for and fit the budget, but at least one."""
    taken: list[Json] = []
    size = 0
    for item in items[offset : offset + limit]:
        size += len(json.dumps(item, ensure_ascii=False))
        if taken and size > BUDGET:
            break
        taken.append(item)
    end = offset + len(taken)
    return {name: taken, "next_offset": end if end < len(items) else None}
