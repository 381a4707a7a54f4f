"""Plans the return of Claude Code's chats. Every file is dated now, or the clean-up would take it again."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property

from backup_tool.apps import jsonl
from backup_tool.apps.changes import Generated
from backup_tool.apps.chat import Chat, copy_id, copy_title
from backup_tool.apps.claude_code import desktop
from backup_tool.apps.claude_code.catalogue import TRANSCRIPT
from backup_tool.apps.claude_code.transcript import CUSTOM_TITLE, is_bookkeeping, summarize
from backup_tool.apps.draft import Draft, Mode, Wanted
from backup_tool.apps.prompt_history import HISTORY
from backup_tool.apps.view import Overlap, Tree, View, tree_of
from backup_tool.system import jsontext

_BY_CHAT = ("file-history", "tasks", "image-cache")
_TOOL_RESULT = re.compile(rb"[/\\]([0-9a-f-]{36})[/\\]+tool-results[/\\]+([\w.-]*\w)")
_PLAN_NAME = re.compile(rb'"slug"\s*:\s*"([\w-]+)"')


def plan_restore(saved: View, wanted: Sequence[Wanted], draft: Draft) -> None:
    planner = _Planner(saved, draft)
    for want in sorted(wanted, key=lambda want: want.saved.relation != "subagent"):
        planner.plan(want)


class _Planner:
    def __init__(self, saved: View, draft: Draft) -> None:
        self._saved, self._draft = saved, draft
        self._projects_done: set[tuple[Tree, str]] = set()

    def plan(self, want: Wanted) -> None:
        chat, draft = want.saved, self._draft
        source, path = tree_of(self._saved, chat.store), chat.store.path
        live, target = self._place_for(chat, source)
        # The transcript comes last, so that no listed chat lacks its other files.
        for other in _own_files(source, chat):
            moved = other.replace(_folder(path), _folder(target), 1)
            self._fill(source, other, live, moved, chat.id, overwrite=want.mode is Mode.OVERWRITE)
        if target not in live.files:
            self._bring_back_project_files(source, path)
            draft.put(live, target, source.files[path], chat.id, fresh=True)
        else:
            self._merge(want, source, live, target)
            if want.mode is not Mode.FILL:
                draft.tell_if_relinked(want)
        self._plan_desktop_record(chat.id)

    def _place_for(self, chat: Chat, source: Tree) -> tuple[Tree, str]:
        """One id in two project folders cannot be resumed, so a chat stays where it is now."""
        own = self._draft.counterpart(source)
        if chat.store.path in own.files:
            return own, chat.store.path
        if chat.id in self._live_transcripts:
            return self._live_transcripts[chat.id]
        if chat.relation == "subagent" and chat.parent in self._live_transcripts:
            tree, path = self._live_transcripts[chat.parent]
            return tree, chat.store.path.replace(_folder(chat.store.path), _folder(path), 1)
        return own, chat.store.path

    def _merge(self, want: Wanted, source: Tree, live: Tree, target: str) -> None:
        chat, path, draft = want.saved, want.saved.store.path, self._draft
        saved, overlap = source.files[path], Overlap.of_files(live, target, source, path)
        if overlap.is_cut_short or (want.mode is Mode.OVERWRITE and not overlap.is_same):
            draft.put(live, target, saved, chat.id, fresh=True)
        elif not overlap.holds_saved and want.mode is not Mode.FILL:
            self._merge_rewritten(chat, source, live, target)

    def _merge_rewritten(self, chat: Chat, source: Tree, live: Tree, target: str) -> None:
        path = chat.store.path
        theirs, ours = summarize(live, target), summarize(source, path)
        if theirs.is_understood and set(ours.tally.ids).issuperset(theirs.tally.ids):
            self._draft.keep_unread_lines(live, target, source, path, chat.id, is_harmless=is_bookkeeping)
            name = theirs.titles.get(CUSTOM_TITLE)
            is_renamed = name and name != ours.titles.get(CUSTOM_TITLE)
            content = _titled(source, path, chat.id, name) if name and is_renamed else source.files[path]
            self._draft.put(live, target, content, chat.id, fresh=True)
        elif not set(theirs.tally.ids).issuperset(ours.tally.ids):
            self._plan_copy(chat, source, live, target)

    def _plan_copy(self, chat: Chat, source: Tree, live: Tree, target: str) -> None:
        new_id = copy_id(chat)
        if new_id in self._live_transcripts:
            return
        for path in source.under(f"file-history/{chat.id}"):
            self._fill(source, path, live, path.replace(chat.id, new_id, 1), new_id)
        content = _titled(source, chat.store.path, new_id, copy_title(chat))
        self._draft.put(live, f"{target.rpartition('/')[0]}/{new_id}.jsonl", content, new_id, fresh=True)
        self._draft.copied(chat.id, new_id)

    def _fill(
        self, source: Tree, path: str, live: Tree, target: str, owner: str | None, *, overwrite: bool = False
    ) -> None:
        self._draft.bring_back(source, path, owner, replace=overwrite, fresh=True, to=(live, target))

    def _bring_back_project_files(self, source: Tree, path: str) -> None:
        """Only where all are gone: single notes are deleted on purpose."""
        live, memory = self._draft.counterpart(source), f"{_folder(path)}/memory"
        if (source, memory) in self._projects_done:
            return
        self._projects_done.add((source, memory))
        history = [HISTORY] if HISTORY in source.files and HISTORY not in live.files else []
        for other in (*history, *(source.under(memory) if self._draft.is_vacant(live, memory) else ())):
            self._fill(source, other, live, other, None)

    def _plan_desktop_record(self, chat_id: str) -> None:
        record = self._saved_records.get(chat_id)
        if record is None or chat_id in self._live_records:
            return
        live = self._draft.counterpart(record.tree)
        if desktop.chat_named_by(live, record.path):
            self._draft.note(
                f"{live.root.path / record.path} names another chat now, so it is left as it is."
            )
        else:
            self._draft.put(live, record.path, record.tree.files[record.path], chat_id, fresh=True)
            self._draft.note("Claude Desktop lists a restored chat after its next start.")

    @cached_property
    def _live_transcripts(self) -> dict[str, tuple[Tree, str]]:
        paths = ((tree, TRANSCRIPT.fullmatch(path)) for tree in self._draft.live for path in tree.files)
        return {name["id"]: (tree, name[0]) for tree, name in paths if name}

    @cached_property
    def _saved_records(self) -> dict[str, desktop.Record]:
        return desktop.read_records(self._saved)

    @cached_property
    def _live_records(self) -> dict[str, desktop.Record]:
        return desktop.read_records(self._draft.live)


def _folder(path: str) -> str:
    """The project's folder."""
    return "/".join(path.split("/")[:2])


def _own_files(tree: Tree, chat: Chat) -> Iterator[str]:
    """All but the transcript, including what a fork still finds in its parent's folder."""
    path, stem = chat.store.path, chat.store.path.removesuffix(".jsonl")
    named = {f"{stem}.meta.json"}
    with tree.open(path) as stream:
        for line in jsonl.lines(stream):
            for owner, name in _TOOL_RESULT.findall(line) if b"tool-results" in line else ():
                named.add(f"{_folder(path)}/{owner.decode()}/tool-results/{name.decode()}")
            named.update(f"plans/{slug.decode()}.md" for slug in _PLAN_NAME.findall(line))
    yield from sorted(name for name in named if name in tree.files)
    for folder in (stem, *(f"{kind}/{chat.id}" for kind in _BY_CHAT)):
        yield from tree.under(folder)
    yield from tree.starting_with(f"todos/{chat.id}")


def _titled(tree: Tree, path: str, chat_id: str, title: str) -> Generated:
    """A transcript as it is, and then a record that names it."""
    record = jsontext.dumps({"type": CUSTOM_TITLE, "customTitle": title, "sessionId": chat_id})

    def blocks() -> Iterator[bytes]:
        last = b"\n"
        with tree.open(path) as stream:
            for line in jsontext.utf8_lines(stream, jsonl.MAX_LINE):
                yield (last := line)
        yield b"\n" * (not last.endswith(b"\n")) + record + b"\n"

    return Generated.streamed(blocks)
