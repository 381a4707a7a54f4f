"""Plans the restore of Claude Code's chats. Every file is dated now, or the clean-up would delete it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from backup_tool.apps.claude_code import desktop
from backup_tool.apps.claude_code.layout import TranscriptFile, transcripts_by_id
from backup_tool.apps.claude_code.record_kinds import is_bookkeeping_line
from backup_tool.apps.claude_code.rewriting import in_utf8, with_saved_messages, with_title
from backup_tool.apps.claude_code.transcript import CUSTOM_TITLE, summarize
from backup_tool.model.changes import Generated
from backup_tool.model.chat import Chat, copy_id, copy_title
from backup_tool.model.draft import Draft, Wanted
from backup_tool.model.outline import Mode, Outline
from backup_tool.model.view import File, Overlap, Tree, View, once_per_view
from backup_tool.system import jsonl
from backup_tool.toolkit.prompt_history import HISTORY

_NEXT_START = "Claude Desktop lists a restored chat after its next start."
_BY_CHAT = ("file-history", "tasks", "image-cache")
_TOOL_RESULT = re.compile(rb"[/\\]([0-9a-f-]{36})[/\\]+tool-results[/\\]+([\w.-]*\w)")
_PLAN_NAME = re.compile(rb'"slug"\s*:\s*"([\w-]+)"')


def plan_restore(saved: View, wanted: Sequence[Wanted], draft: Draft) -> None:
    planner = _Planner(saved, draft)
    for want in sorted(wanted, key=lambda want: want.saved.relation != "subagent"):
        planner.plan(want)


class _Planner:
    """Plans the restore of chats from one snapshot."""

    def __init__(self, saved: View, draft: Draft) -> None:
        self._saved, self._draft = saved, draft
        self._memories_done: set[tuple[Tree, str]] = set()

    def plan(self, want: Wanted) -> None:
        copies = once_per_view(self._saved, transcripts_by_id).get(want.saved.id, [])
        # If two transcripts could go to one place, the fullest, which is the chat's store, gets it.
        copies = sorted(copies, key=lambda place: place.tree.store(place.path) != want.saved.store)
        for saved, live in self._pairs(copies):
            # The transcript comes after its other files, so that no listed chat lacks them.
            self._plan_side_files(want, saved, live)
            if live.exists:
                self._merge(want, saved, live)
            else:
                self._put(live, saved.tree.files[saved.path])
            self._plan_desktop_record(saved, live)

    def _pairs(self, copies: Sequence[TranscriptFile]) -> Iterator[tuple[TranscriptFile, TranscriptFile]]:
        """Yield each saved transcript with its place on disk.

        An id that is in two project folders resumes only from within one of them, so that is avoided: a chat
        stays where it has moved to, and a copy is not restored if another has all of its messages.
        """
        own = {saved: replace(saved, tree=self._draft.counterpart(saved.tree)) for saved in copies}
        present = self._live_transcripts.get(copies[0].id, []) if copies else []
        moved = [place for place in present if place not in own.values()]
        for saved in copies:
            if own[saved].exists:
                yield saved, own[saved]
            elif moved:
                yield saved, moved.pop(0)
            elif holder := next((place for place in present if _has_all_messages(place, saved)), None):
                yield saved, holder
            else:
                yield saved, self._beside_its_parent(own[saved])

    def _beside_its_parent(self, place: TranscriptFile) -> TranscriptFile:
        parents = self._live_transcripts.get(place.parent or "", [])
        if not parents or any((p.tree, p.folder) == (place.tree, place.folder) for p in parents):
            return place
        return place.beside(parents[0])

    def _merge(self, want: Wanted, saved: TranscriptFile, live: TranscriptFile) -> None:
        """Plan what to write over a transcript that exists. Usually one file starts with the other."""
        overlap = Overlap.of_files(live.tree, live.path, saved.tree, saved.path)
        if overlap.is_cut_short or (want.mode is Mode.OVERWRITE and not overlap.is_same):
            self._put(live, saved.tree.files[saved.path])
        elif converted := in_utf8(live):
            self._put(live, converted)  # it may have newer turns; the next round adds any that it lacks
        elif not overlap.holds_saved:
            self._merge_rewritten(want, saved, live)
        if self._draft.planned(live.tree, live.path):
            self._draft.tell_if_relinked(want)

    def _merge_rewritten(self, want: Wanted, saved: TranscriptFile, live: TranscriptFile) -> None:
        now, then = summarize(live.tree, live.path), summarize(saved.tree, saved.path)
        mode = Mode.between(Outline.of(then.ids), Outline.of(now.ids, (), (), now.record_ids - now.ids))
        if mode is Mode.FILL:
            cut = {name for name, size in then.tally.sizes.items() if now.tally.sizes.get(name, -1) < size}
            if cut and (content := with_saved_messages(live, saved, cut)):
                self._put(live, content)
        elif want.mode is Mode.FILL:
            return  # another transcript with its id has the rest
        elif mode is Mode.DIVERGED or now.has_unknown_content:
            self._plan_copy(want.saved, saved, live)
        else:
            self._draft.keep_unread_lines(
                live.tree, live.path, saved.tree, saved.path, live.id, is_harmless=is_bookkeeping_line
            )
            name = now.titles.get(CUSTOM_TITLE)
            if name and name != then.titles.get(CUSTOM_TITLE):
                self._put(live, with_title(saved, live.id, name))
            else:
                self._put(live, saved.tree.files[saved.path])

    def _plan_copy(self, chat: Chat, saved: TranscriptFile, live: TranscriptFile) -> None:
        """Restore a transcript under a new id. The file's name decides that, so its lines can stay."""
        new_id = copy_id(chat)
        if new_id in self._live_transcripts:
            return
        copy = live.as_copy(new_id)
        for path in saved.tree.under(f"{saved.config}file-history/{chat.id}"):
            self._bring_back(
                saved.tree, path, copy.tree, saved.moved(path, copy).replace(chat.id, new_id), new_id
            )
        self._put(copy, with_title(saved, new_id, copy_title(chat)))
        if copy.session and (record := self._saved_sidebar.of(saved)):
            content = desktop.record_for_copy(record, copy, copy_title(chat))
            self._draft.put(copy.tree, f"{copy.session}.json", content, new_id)
            self._draft.note(_NEXT_START)
        self._draft.copied(chat.id, new_id)

    def _plan_side_files(self, want: Wanted, saved: TranscriptFile, live: TranscriptFile) -> None:
        source, overwrite = saved.tree, want.mode is Mode.OVERWRITE
        for path in _side_files(saved):
            self._bring_back(source, path, live.tree, saved.moved(path, live), live.id, overwrite=overwrite)
        history = saved.config + HISTORY
        if not live.exists and history in source.files and history not in live.tree.files:
            self._bring_back(source, history, live.tree, history, None)
        # Single notes are deleted on purpose, so they come back only if all are gone.
        if (source, saved.folder) not in self._memories_done:
            self._memories_done.add((source, saved.folder))
            if self._draft.is_vacant(live.tree, f"{live.folder}/memory"):
                owner = live.id if live.exists else None
                for path in source.as_last_held(f"{saved.folder}/memory"):
                    self._bring_back(source, path, live.tree, saved.moved(path, live), owner)

    def _plan_desktop_record(self, saved: TranscriptFile, live: TranscriptFile) -> None:
        record = self._saved_sidebar.of(saved)
        if record is None or self._live_sidebar.of(live) or saved.session != live.session:
            return
        tree = self._draft.counterpart(record.tree)
        other = desktop.read_record(tree, record.path)
        if other and other.chat:
            self._draft.note(
                f"{tree.root.path / record.path} names another chat now, so it is left as it is."
            )
        elif saved.parent is None:
            self._draft.put(tree, record.path, record.tree.files[record.path], live.id, fresh=True)
            self._draft.note(_NEXT_START)

    def _put(self, live: TranscriptFile, content: File | Generated) -> None:
        self._draft.put(live.tree, live.path, content, live.id, fresh=True)

    def _bring_back(
        self, source: Tree, path: str, live: Tree, target: str, owner: str | None, *, overwrite: bool = False
    ) -> None:
        self._draft.bring_back(source, path, owner, replace=overwrite, fresh=True, to=(live, target))

    @cached_property
    def _live_transcripts(self) -> dict[str, list[TranscriptFile]]:
        return transcripts_by_id(self._draft.live)

    @cached_property
    def _saved_sidebar(self) -> desktop.Sidebar:
        return desktop.Sidebar(self._saved)

    @cached_property
    def _live_sidebar(self) -> desktop.Sidebar:
        return desktop.Sidebar(self._draft.live)


def _has_all_messages(live: TranscriptFile, saved: TranscriptFile) -> bool:
    return summarize(live.tree, live.path).ids >= summarize(saved.tree, saved.path).ids


def _side_files(place: TranscriptFile) -> Iterator[str]:
    """Yield a chat's files but the transcript, including the tool results that a fork has in its parent's."""
    tree, config = place.tree, place.config
    named = {place.meta_path}
    with tree.open(place.path) as stream:
        for line in jsonl.lines(stream):
            if b"tool-results" in line:
                for owner, name in _TOOL_RESULT.findall(line):
                    named.add(f"{place.folder}/{owner.decode()}/tool-results/{name.decode()}")
            named.update(f"{config}plans/{slug.decode()}.md" for slug in _PLAN_NAME.findall(line))
    yield from sorted(name for name in named if name in tree.files)
    for folder in (place.side_folder, *(f"{config}{kind}/{place.id}" for kind in _BY_CHAT)):
        yield from tree.under(folder)
    yield from tree.starting_with(f"{config}todos/{place.id}")
    if place.session and place.parent is None:  # Desktop's log, the uploads and the outputs
        yield from (path for path in tree.under(place.session) if not path.startswith(config))
