"""Plans the return of Codex's chats, file by file, without breaking what points into a file by byte."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import cache, cached_property, partial

from backup_tool.apps.codex.home import CodexHome, Rollout, home_of
from backup_tool.apps.codex.records import MessageReader
from backup_tool.apps.codex.relist import IndexPlanner
from backup_tool.apps.codex.thread import Thread
from backup_tool.model.changes import Generated
from backup_tool.model.chat import Chat, copy_id, copy_title
from backup_tool.model.draft import Draft, Wanted
from backup_tool.model.outline import Mode
from backup_tool.model.refill import refill_lines
from backup_tool.model.view import Overlap, View
from backup_tool.system import jsonl, jsontext
from backup_tool.toolkit.fields import text_at

_OF_A_CONTINUATION = ("history_base", "forked_from_ordinal_exclusive")


def plan_restore(saved: View, wanted: Sequence[Wanted], draft: Draft) -> None:
    def places(want: Wanted) -> tuple[str, str]:
        return want.saved.store.root, (want.live or want.saved).store.root

    for saved_key, live_key in dict.fromkeys(map(places, wanted)):
        with ExitStack() as stack:
            source = home_of(saved, saved_key)
            live = home_of(draft.live, live_key)
            planner = _Planner(source, live, draft, IndexPlanner(source, live, draft, stack))
            for want in sorted(wanted, key=lambda want: len(want.saved.needs)):  # ancestors first
                if places(want) == (saved_key, live_key):
                    planner.plan(want)


class _Planner:
    def __init__(self, saved: CodexHome, live: CodexHome, draft: Draft, rows: IndexPlanner) -> None:
        self._saved, self._live, self._draft, self._rows = saved, live, draft, rows
        self._written: set[str] = set()
        self._overlap = cache(_overlap)

    def plan(self, want: Wanted) -> None:
        chat = want.saved
        thread = Thread(self._saved, self._saved.rollouts[self._saved.rollout_at(chat.store.path).id])
        if chat.id not in self._live.threads and not self._can_continue(thread):
            self._plan_standalone(chat, thread, chat.id)
            return
        if want.live and want.mode is not Mode.OVERWRITE and self._refill(want):
            return  # whatever else is lost follows in the next round
        verdicts = {rollout: self._needs_writing(rollout, want) for rollout in self._saved.threads[chat.id]}
        if any(verdict is not False for verdict in verdicts.values()):
            self._draft.tell_if_relinked(want)
        went_on = want.mode is not Mode.OVERWRITE and _went_on(want)
        # Its last file is gone, and the user has since gone on in an earlier one.
        left_behind = (
            went_on and thread.current.id not in self._live.rollouts and want.live and not want.live.damage
        )
        if None in verdicts.values() or left_behind:
            if (new_id := copy_id(chat)) not in self._live.threads:
                self._plan_standalone(chat, thread, new_id)
                self._draft.copied(chat.id, new_id)
            return
        paths = {r.id: self._plan_rollout(r, want, bool(needed)) for r, needed in verdicts.items()}
        stays = want.live and (went_on or want.mode is Mode.FILL or self._was_reverted_since(want))
        path = self._rows.index.current(chat.id).plain_path if stays else paths[thread.current.id]
        self._rows.plan_row(chat, thread, chat.id, path)

    def _refill(self, want: Wanted) -> bool:
        """Plan to put back the lines that were blanked or cut, and say whether there are any."""
        tree, owner, is_planned = self._live.tree, want.saved.id, False
        for saved in self._saved.threads[owner]:
            live = self._live.rollouts.get(saved.id)
            if live is None or live.is_corrupt() or (live.is_compressed and live.plain_path in tree.files):
                continue
            overlap = self._overlap(live, saved)
            would_break_a_fork = any(end > overlap.length for end in self._newer_forks[saved.id])
            if overlap.holds_saved or overlap.holds_no_more or would_break_a_fork:
                continue
            if content := refill_lines(live.open, saved.open):
                is_planned = True
                self._written.add(saved.id)
                self._rows.plan_history(saved, owner, is_written=True, as_saved=False)
                self._draft.put(tree, live.plain_path, content, owner)
                if live.is_compressed:
                    self._draft.remove(tree, live.path, owner)
        return is_planned

    def _was_reverted_since(self, want: Wanted) -> bool:
        current = self._rows.index.current(want.saved.id)
        return want.mode is not Mode.OVERWRITE and current.id not in self._saved.rollouts

    def _needs_writing(self, saved: Rollout, want: Wanted) -> bool | None:
        """None if the file on disk has gone on differently, so that it must stay."""
        live = self._live.rollouts.get(saved.id)
        if live is None:
            return True
        overlap = self._overlap(live, saved)
        if overlap.holds_no_more or (overlap.holds_saved and want.mode is not Mode.OVERWRITE):
            return not overlap.holds_saved
        if want.mode is not Mode.OVERWRITE:
            theirs, ours = _message_ids(live), _message_ids(saved)
            if ours <= theirs and live.read_meta() and not want.cut:
                return False  # rewritten, as by Codex's migration
            if not theirs <= ours or (not theirs and not live.read_meta() and _has_records(live)):
                return None
        would_break_a_fork = any(end > overlap.length for end in self._newer_forks[saved.id])
        return None if would_break_a_fork else True

    @cached_property
    def _newer_forks(self) -> defaultdict[str, list[int]]:
        """By rollout id, the offsets at which other chats continue from the bytes that it has now."""
        ends = defaultdict(list)
        for fork in self._live.rollouts.values():
            parent, saved = self._live.parent_of(fork), self._saved.rollouts.get(fork.id)
            # A fork that is in the snapshot fits the saved parent, unless a relink has moved its offset.
            fits_saved = saved is not None and saved.base == fork.base
            if fork.base and parent and parent.thread_id != fork.thread_id and not fits_saved:
                ends[parent.id].append(fork.base.end_offset)
        return ends

    def _can_continue(self, thread: Thread) -> bool:
        """Say whether the files that a chat continues will be as saved, up to where it leaves them."""
        for saved, end in thread.segments.items():
            live = self._live.rollouts.get(saved.id)
            if end is None or live is None or saved.id in self._written:
                continue
            overlap = self._overlap(live, saved)
            if not (overlap.holds_saved or overlap.holds_no_more or overlap.length >= end.end_offset):
                return False
        return True

    def _plan_rollout(self, saved: Rollout, want: Wanted, needs_writing: bool) -> str:
        """Returns the path that the index should give it."""
        live, tree, owner = self._live.rollouts.get(saved.id), self._live.tree, want.saved.id
        is_as_saved = needs_writing or (live is not None and self._overlap(live, saved).holds_saved)
        self._rows.plan_history(saved, owner, is_written=needs_writing, as_saved=is_as_saved)
        if needs_writing:
            self._written.add(saved.id)
            # A file stays in the folder that it is in now, and takes the saved one's compression.
            path = live.plain_path + saved.path.removeprefix(saved.plain_path) if live else saved.path
            if live and want.mode is not Mode.OVERWRITE and self._may_hold_more(live, saved):
                self._draft.keep_beside(tree, live.path, owner)
            if live and path != live.path and path in tree.files:  # a twin that the live one hides
                self._draft.keep_beside(tree, path, owner)
            self._draft.put(tree, path, saved.file, owner)
            if live and live.path != path:
                self._draft.remove(tree, live.path, owner)
        return (live or saved).plain_path

    def _may_hold_more(self, live: Rollout, saved: Rollout) -> bool:
        if self._overlap(live, saved).holds_no_more:
            return live.is_corrupt()
        with live.open() as now, saved.open() as then:
            return any(jsonl.lines_not_in(now, then)) or live.is_corrupt()

    def _plan_standalone(self, chat: Chat, thread: Thread, thread_id: str) -> None:
        """Write the whole history as one file, which depends on no other."""
        first = self._saved.threads[chat.id][0]
        path = f"{first.plain_path[: first.plain_path.lower().rindex(chat.id)]}{thread_id}.jsonl"
        content = Generated.streamed(partial(_flattened, thread, thread_id))
        self._draft.put(self._live.tree, path, content, thread_id)
        if thread_id == chat.id:
            self._rows.plan_history(first, thread_id, is_written=True, as_saved=False)
        self._rows.plan_row(chat, thread, thread_id, path, "" if thread_id == chat.id else copy_title(chat))


def _went_on(want: Wanted) -> bool:
    saved = want.saved.outline.load()
    return bool(want.live and want.live.outline.load().messages - saved.messages - saved.retired)


def _overlap(live: Rollout, saved: Rollout) -> Overlap:
    if live.file.version == saved.file.version:
        return Overlap(saved.file.size, holds_saved=True, holds_no_more=True)
    with live.open() as now, saved.open() as then:
        return Overlap.of(now, then)


def _message_ids(rollout: Rollout) -> set[str]:
    return {message.id for message in map(MessageReader().read, rollout.records()) if message}


def _has_records(rollout: Rollout) -> bool:
    return any("payload" not in record for record in rollout.records())


def _flattened(thread: Thread, thread_id: str) -> Iterator[bytes]:
    meta = {name: value for name, value in thread.meta.items() if name not in _OF_A_CONTINUATION}
    meta |= {name: thread_id for name in ("id", "session_id") if meta.get(name) == thread.current.thread_id}
    ordinal = 0
    for record in thread.records():
        if record.get("type") == "session_meta":
            if ordinal:
                continue
            record["payload"] = meta
        elif text_at(record, "payload", "thread_id"):
            record["payload"]["thread_id"] = thread_id
        yield jsontext.dumps(record | ({"ordinal": ordinal} if "ordinal" in record else {})) + b"\n"
        ordinal += 1
