"""Plans the restore of Claude Code's chats. Every file is dated now, or the clean-up would delete it."""

import codecs
import re
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace

from backup_tool.apps.claude_code import desktop
from backup_tool.apps.claude_code.layout import TranscriptFile, transcripts_by_id
from backup_tool.apps.claude_code.record_kinds import is_bookkeeping_line
from backup_tool.apps.claude_code.transcript import CUSTOM_TITLE, TranscriptSummary
from backup_tool.model.changes import Generated
from backup_tool.model.chat import Alias, Chat
from backup_tool.model.draft import Draft, Wanted
from backup_tool.model.mover import edited_lines
from backup_tool.model.outline import Mode, Outline
from backup_tool.model.refill import is_remainder
from backup_tool.model.view import File, Overlap, Tree, View, once_per_view
from backup_tool.system import jsonl, jsontext
from backup_tool.system.jsontext import Json
from backup_tool.toolkit.fields import text_at, value_at
from backup_tool.toolkit.prompt_history import HISTORY

_NEXT_START = "Claude Desktop lists a restored chat after its next start."
_BY_CHAT = ("file-history", "tasks", "image-cache")
_TOOL_RESULT = re.compile(rb"[/\\]([0-9a-f-]{36})[/\\]+tool-results[/\\]+([\w.-]*\w)")
_PLAN_NAME = re.compile(rb'"slug"\s*:\s*"([\w-]+)"')
_PLACES_OF_WORDS = (("message", "content"), ("content",), ("attachment",))


def plan_restore(saved: View, wanted: Sequence[Wanted], draft: Draft) -> None:
    planner = _Planner(saved, draft)
    for want in sorted(wanted, key=lambda want: want.saved.relation != "subagent"):
        planner.plan(want)


class _Planner:
    """Plans the restore of chats from one snapshot."""

    def __init__(self, saved: View, draft: Draft) -> None:
        self._draft = draft
        self._saved_transcripts = once_per_view(saved, transcripts_by_id)
        self._live_transcripts = once_per_view(draft.live, transcripts_by_id)
        self._saved_sidebar = once_per_view(saved, desktop.Sidebar)
        self._live_sidebar = once_per_view(draft.live, desktop.Sidebar)
        self._memories_done: set[tuple[Tree, str]] = set()

    def plan(self, want: Wanted) -> None:
        copies = self._saved_transcripts.get(want.saved.id, [])
        # If two transcripts could go to one place, the fullest, which is the chat's store, gets it.
        copies = sorted(copies, key=lambda place: place.tree.store(place.path) != want.saved.store)
        if want.alias:
            saved, beside = next(self._pairs(copies))
            present = self._live_transcripts.get(want.alias.id)
            self._plan_alias(want.alias, saved, present[0] if present else beside.as_copy(want.alias.id))
            return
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
        elif converted := _in_utf8(live):
            self._put(live, converted)  # it may have newer turns; the next round adds any that it lacks
        elif not overlap.holds_saved or (want.live and want.live.damage):
            self._merge_rewritten(want, saved, live)
        if self._draft.planned(live.tree, live.path):
            self._draft.tell_if_relinked(want)

    def _merge_rewritten(self, want: Wanted, saved: TranscriptFile, live: TranscriptFile) -> None:
        now, then = TranscriptSummary(live), TranscriptSummary(saved)
        mode = Mode.between(Outline.of(then.ids), Outline.of(now.ids, missing=now.emptied))
        if now.flaw and not then.flaw and now.ids <= then.ids and not now.has_unknown_content:
            mode = Mode.REPLACE
        if now.flaw and mode is not Mode.REPLACE:
            now.as_document().mend(self._draft, live.id)  # whatever else is lost follows in the next round
        elif mode is Mode.FILL:
            cut = {name for name, size in then.tally.sizes.items() if now.tally.sizes.get(name, -1) < size}
            if cut and (content := _with_saved_messages(live, saved, cut)):
                self._put(live, content)
        elif want.mode is Mode.FILL and not now.flaw:
            return  # another transcript with its id has the rest
        elif mode is Mode.DIVERGED or now.has_unknown_content:
            self._plan_copy(want.saved, saved, live)
        else:
            self._draft.keep_unread_lines(
                live.tree, live.path, saved.tree, saved.path, live.id, is_harmless=is_bookkeeping_line
            )
            name = now.titles.get(CUSTOM_TITLE)
            if name and name != then.titles.get(CUSTOM_TITLE):
                self._put(live, _with_title(saved, live.id, name, {}))
            else:
                self._put(live, saved.tree.files[saved.path])

    def _plan_copy(self, chat: Chat, saved: TranscriptFile, live: TranscriptFile) -> None:
        alias = Alias.for_copy(chat)
        if alias.id not in self._live_transcripts:
            self._plan_alias(alias, saved, live.as_copy(alias.id))
            self._draft.copied(chat.id, alias.id)

    def _plan_alias(self, alias: Alias, saved: TranscriptFile, copy: TranscriptFile) -> None:
        """Restore a transcript under another id."""
        new_id = alias.id
        for path in saved.tree.under(f"{saved.config}file-history/{saved.id}"):
            self._bring_back(
                saved.tree, path, copy.tree, saved.moved(path, copy).replace(saved.id, new_id), new_id
            )
        # The client edits the plan that a transcript names, so two chats must not name the same one.
        own_plan = next(_plan_names(copy), None) if copy.exists else None
        plans = {name: own_plan or f"{name}-{new_id[:8]}" for name in _plan_names(saved)}
        for name, new_name in plans.items():
            if (path := saved.plan_path(name)) in saved.tree.files:
                self._bring_back(saved.tree, path, copy.tree, copy.plan_path(new_name), new_id)
        self._put(copy, _with_title(saved, new_id, alias.title, plans))
        if copy.session and not copy.exists and (record := self._saved_sidebar.of(saved)):
            own = {"sessionId": f"local_{new_id}", "cliSessionId": new_id, "title": alias.title}
            content = Generated.of(jsontext.dumps(record.tree.json_object(record.path) | own))
            self._draft.put(copy.tree, f"{copy.session}.json", content, new_id)
            self._draft.note(_NEXT_START)

    def _plan_side_files(self, want: Wanted, saved: TranscriptFile, live: TranscriptFile) -> None:
        source, overwrite = saved.tree, want.mode is Mode.OVERWRITE
        for path in _side_files(saved):
            self._bring_back(source, path, live.tree, saved.moved(path, live), live.id, overwrite=overwrite)
        if self._draft.takes_only_chats:
            return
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


def _has_all_messages(live: TranscriptFile, saved: TranscriptFile) -> bool:
    return TranscriptSummary(live).ids >= TranscriptSummary(saved).ids


def _side_files(place: TranscriptFile) -> Iterator[str]:
    """Yield a chat's files but the transcript, including the tool results that a fork has in its parent's."""
    tree, config = place.tree, place.config
    named = {place.meta_path}
    with tree.open(place.path) as stream:
        for line in jsonl.lines(stream):
            if b"tool-results" in line:
                for owner, name in _TOOL_RESULT.findall(line):
                    named.add(f"{place.folder}/{owner.decode()}/tool-results/{name.decode()}")
            named.update(place.plan_path(slug.decode()) for slug in _PLAN_NAME.findall(line))
    yield from sorted(name for name in named if name in tree.files)
    for folder in (place.side_folder, *(f"{config}{kind}/{place.id}" for kind in _BY_CHAT)):
        yield from tree.under(folder)
    yield from tree.starting_with(f"{config}todos/{place.id}")
    if place.session and place.parent is None:  # Desktop's log, the uploads and the outputs
        yield from (path for path in tree.under(place.session) if not path.startswith(config))


def _plan_names(place: TranscriptFile) -> Iterator[str]:
    """Yield the name of each plan that a transcript's records have. A tool's input can have a `slug` too."""
    seen: set[str] = set()
    with place.tree.open(place.path) as stream:
        for line in jsonl.lines(stream):
            new = set(map(bytes.decode, _PLAN_NAME.findall(line))) - seen
            if new and (name := text_at(jsontext.parse_object(line), "slug")) in new:
                seen.add(name)
                yield name


def _with_title(saved: TranscriptFile, chat_id: str, title: str, plans: Mapping[str, str]) -> Generated:
    """Return a transcript with this id and new names for these plans, followed by a record that names it.

    At a resume, the client takes the title that goes with the id in the messages.
    """

    def rename(record: Json) -> bool:
        if is_renamed := chat_id != saved.id and record.get("sessionId") == saved.id:
            record["sessionId"] = chat_id
        if plan := plans.get(text_at(record, "slug")):
            record["slug"] = plan
        return is_renamed or bool(plan)

    record = jsontext.dumps({"type": CUSTOM_TITLE, "customTitle": title, "sessionId": chat_id})

    def blocks() -> Iterator[bytes]:
        last = b"\n"
        with saved.tree.open(saved.path) as stream:
            for _, last in edited_lines(stream, rename):
                yield last
        if not last.endswith(b"\n"):
            yield b"\n"
        yield record + b"\n"

    return Generated.streamed(blocks)


def _with_saved_messages(
    live: TranscriptFile, saved: TranscriptFile, message_ids: Container[str]
) -> Generated | None:
    """Return the transcript on disk with the saved lines of these messages in place of what is left of them.

    A line with different text stays, since that may be an edit. The result is None if every line stays.
    """
    offsets: dict[str, int] = {}
    with saved.tree.open(saved.path) as stream:
        position = 0
        while line := stream.readline(jsonl.MAX_LINE):
            if (name := _id_in(line)) in message_ids:
                offsets.setdefault(name, position)
            position += len(line)

    def choices() -> Iterator[tuple[bytes, bytes]]:
        with live.tree.open(live.path) as now, saved.tree.open(saved.path) as then:
            for line in jsontext.utf8_lines(now, jsonl.MAX_LINE):
                chosen = line
                if (name := _id_in(line)) in offsets:
                    then.seek(offsets[name])
                    earlier = next(jsonl.lines(then)).removesuffix(b"\n") + b"\n"
                    if is_remainder(_words_in(line), _words_in(earlier)):
                        chosen = earlier
                yield line, chosen

    if all(line == chosen for line, chosen in choices()):
        return None
    return Generated.streamed(lambda: (chosen for _, chosen in choices()))


def _in_utf8(live: TranscriptFile) -> Generated | None:
    """Convert a transcript that an editor saved as UTF-16, which the client cannot open. Else return None."""

    def blocks() -> Iterator[bytes]:
        with live.tree.open(live.path) as stream:
            yield from jsontext.utf16_as_utf8(stream, "strict")

    with live.tree.open(live.path) as stream:
        if stream.read(2) not in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            return None
    try:
        return Generated.streamed(blocks)
    except UnicodeError:
        return None


def _words_in(line: bytes) -> Json:
    record = jsontext.parse_object(line)
    return {"/".join(path): value_at(record, *path) for path in _PLACES_OF_WORDS}


def _id_in(line: bytes) -> str:
    return text_at(jsontext.parse_object(line), "uuid")
