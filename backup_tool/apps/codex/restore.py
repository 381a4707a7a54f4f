"""Plans the restore of Codex's chats, file by file, without breaking the byte offsets that forks hold."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import cache, cached_property, partial

from backup_tool.apps.codex.home import CodexHome, Rollout, home_of, rollout_id_in
from backup_tool.apps.codex.providers import Providers
from backup_tool.apps.codex.read import thread_of
from backup_tool.apps.codex.relist import IndexPlanner
from backup_tool.apps.codex.thread import Thread, with_messages
from backup_tool.model.changes import Generated
from backup_tool.model.chat import Alias, Chat
from backup_tool.model.draft import Draft, Wanted
from backup_tool.model.outline import Mode, Outline
from backup_tool.model.refill import refill_lines
from backup_tool.model.view import Overlap, View
from backup_tool.system import jsonl, jsontext
from backup_tool.toolkit.fields import text_at
from backup_tool.toolkit.log_repair import BrokenLog

_OF_A_CONTINUATION = ("history_base", "forked_from_ordinal_exclusive")


def plan_restore(saved: View, wanted: Sequence[Wanted], draft: Draft) -> None:
    by_homes: defaultdict[tuple[str, str], list[Wanted]] = defaultdict(list)
    for want in wanted:
        by_homes[want.saved.store.root, (want.live or want.saved).store.root].append(want)
    for (saved_key, live_key), wants in by_homes.items():
        source, live = home_of(saved, saved_key), home_of(draft.live, live_key)
        with ExitStack() as stack:
            planner = _Planner(source, live, draft, IndexPlanner(source, live, draft, stack))
            for want in sorted(wants, key=lambda want: len(want.saved.needs)):  # ancestors first
                planner.plan(want)


def broken_rollouts(view: View, chats: Sequence[Chat]) -> Iterator[tuple[Chat, BrokenLog]]:
    """Yield the files of these chats in which Codex misses records that can be read."""
    for chat in chats:
        thread = thread_of(view, chat)
        for rollout, flaw in thread.summarize().flaws.items() if chat.damage else ():
            yield chat, BrokenLog(rollout.tree, rollout.path, flaw, partial(_mend, thread.home, rollout))


def _mend(home: CodexHome, rollout: Rollout, draft: Draft, owner: str | None) -> None:
    """Give each record a line of its own. No offset changes, so the rollout's forks stay whole."""

    def lines() -> Iterator[bytes]:
        with rollout.open() as stream:
            yield from jsonl.lines(stream, uncut=True)

    draft.put(home.tree, rollout.plain_path, Generated.streamed(lines), owner)  # it hides a compressed one
    with ExitStack() as stack:
        IndexPlanner(home, home, draft, stack).plan_history(rollout, is_written=True, as_saved=False)


class _Planner:
    """Plans the restore of chats from one saved home into one on disk."""

    def __init__(self, saved: CodexHome, live: CodexHome, draft: Draft, rows: IndexPlanner) -> None:
        self._saved, self._live, self._draft, self._rows = saved, live, draft, rows
        self._written: set[str] = set()
        self._overlap, self._providers = cache(_overlap), Providers(live)

    def plan(self, want: Wanted) -> None:
        chat = want.saved
        thread = Thread(self._saved, self._saved.rollouts[rollout_id_in(chat.store.path)])
        if want.alias:
            self._plan_alias(chat, thread, want.alias)
            return
        provider = text_at(thread.meta, "model_provider")
        if self._providers.hide(provider, text_at(thread.meta, "source")):
            self._draft.note(f"{self._providers.cause(provider)} {self._providers.advice(provider)}")
        if chat.id not in self._live.threads and not self._can_continue(thread):
            self._plan_standalone(chat, thread)
            return
        present = None if want.mode is Mode.OVERWRITE else want.live
        if present and (self._mend(present) or self._refill(chat.id)):
            return  # whatever else is lost follows in the next round
        modes = {rollout: self._mode_for(rollout, want) for rollout in self._saved.threads[chat.id]}
        if any(mode is not Mode.FILL for mode in modes.values()):
            self._draft.tell_if_relinked(want)
        is_diverged, keeps_current = Mode.DIVERGED in modes.values(), False
        if present and _has_newer_messages(present, chat):
            keeps_current = True
            # If its last file is gone, the user has since continued in an earlier one.
            is_diverged |= thread.current.id not in self._live.rollouts and not present.damage
        elif present:
            was_reverted = self._rows.live_index.current(chat.id).id not in self._saved.rollouts
            keeps_current = want.mode is Mode.FILL or was_reverted
        if is_diverged:
            if (copy := Alias.for_copy(chat)).id not in self._live.threads:
                self._plan_standalone(chat, thread, copy)
                self._draft.copied(chat.id, copy.id)
            return
        for rollout, mode in modes.items():
            self._plan_rollout(rollout, mode)
        current = self._live.rollouts.get(thread.current.id, thread.current)
        if keeps_current:
            current = self._rows.live_index.current(chat.id)
        self._rows.plan_row(chat, thread.meta, chat.id, current.plain_path)

    def _mend(self, chat: Chat) -> bool:
        logs = [log for _, log in broken_rollouts(self._draft.live, [chat])]
        for log in logs:
            log.mend(self._draft, chat.id)
        return bool(logs)

    def _refill(self, chat_id: str) -> bool:
        """Plan to put back the lines that were blanked or cut, and say whether there are any."""
        tree, is_planned = self._live.tree, False
        for saved in self._saved.threads[chat_id]:
            live = self._live.rollouts.get(saved.id)
            if live is None or live.is_corrupt() or (live.is_compressed and live.plain_path in tree.files):
                continue
            overlap = self._overlap(live, saved)
            if overlap.holds_saved or overlap.holds_no_more or self._would_break_a_fork(live, saved):
                continue
            if content := refill_lines(live.open, saved.open):
                is_planned = True
                self._written.add(saved.id)
                self._rows.plan_history(saved, is_written=True, as_saved=False)
                self._draft.put(tree, live.plain_path, content, chat_id)
                if live.is_compressed:
                    self._draft.remove(tree, live.path, chat_id)
        return is_planned

    def _mode_for(self, saved: Rollout, want: Wanted) -> Mode:
        """Return how one saved file relates to the one on disk."""
        write = Mode.OVERWRITE if want.mode is Mode.OVERWRITE else Mode.REPLACE
        live = self._live.rollouts.get(saved.id)
        if live is None:
            return write
        overlap = self._overlap(live, saved)
        if overlap.is_cut_short:
            return write
        if overlap.is_same or (overlap.holds_saved and write is Mode.REPLACE):
            return Mode.FILL
        mode = _mode_of_rewritten(live, saved, want) if write is Mode.REPLACE else write
        return Mode.DIVERGED if mode.replaces and self._would_break_a_fork(live, saved) else mode

    def _would_break_a_fork(self, live: Rollout, saved: Rollout) -> bool:
        return any(end > self._overlap(live, saved).length for end in self._newer_forks[saved.id])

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

    def _plan_rollout(self, saved: Rollout, mode: Mode) -> None:
        live, tree, owner = self._live.rollouts.get(saved.id), self._live.tree, saved.thread_id
        is_as_saved = mode.replaces or (live is not None and self._overlap(live, saved).holds_saved)
        self._rows.plan_history(saved, is_written=mode.replaces, as_saved=is_as_saved)
        if not mode.replaces:
            return
        self._written.add(saved.id)
        if live is None:
            self._draft.put(tree, saved.path, saved.file, owner)
            return
        # A file stays in the folder that it is in now, and takes the saved one's compression.
        path = live.plain_path + saved.path.removeprefix(saved.plain_path)
        if mode is Mode.REPLACE and self._may_hold_more(live, saved):
            self._draft.keep_beside(tree, live.path, owner)
        if path != live.path and path in tree.files:  # a second file, which the live one hides
            self._draft.keep_beside(tree, path, owner)
        self._draft.put(tree, path, saved.file, owner)
        if path != live.path:
            self._draft.remove(tree, live.path, owner)

    def _may_hold_more(self, live: Rollout, saved: Rollout) -> bool:
        """Say whether the file on disk has lines of its own, or bytes that do not decompress."""
        if self._overlap(live, saved).holds_no_more:
            return live.is_corrupt()
        with live.open() as now, saved.open() as then:
            return any(jsonl.lines_not_in(now, then)) or live.is_corrupt()

    def _plan_alias(self, chat: Chat, thread: Thread, alias: Alias) -> None:
        """Write a chat's whole history under another id, over that one's current file if it has one."""
        if alias.id not in self._live.threads:
            self._plan_standalone(chat, thread, alias)
            return
        tree, live = self._live.tree, self._rows.live_index.current(alias.id)
        if any(other.base and other.base.rollout_id == live.id for other in self._live.rollouts.values()):
            self._draft.conflict(chat.id)  # a fork continues from a byte of that file
            return
        self._draft.put(
            tree, live.plain_path, Generated.streamed(partial(_flattened, thread, alias.id)), alias.id
        )
        if live.is_compressed:
            self._draft.remove(tree, live.path, alias.id)
        self._rows.plan_history(live, is_written=True, as_saved=False)

    def _plan_standalone(self, chat: Chat, thread: Thread, alias: Alias | None = None) -> None:
        """Write a chat's whole history as one file that needs no other, under its own id or a new one."""
        first, (thread_id, name) = self._saved.threads[chat.id][0], alias or (chat.id, "")
        path = f"{first.plain_path[: first.plain_path.lower().rindex(chat.id)]}{thread_id}.jsonl"
        content = Generated.streamed(partial(_flattened, thread, thread_id))
        self._draft.put(self._live.tree, path, content, thread_id)
        if alias is None:
            self._rows.plan_history(first, is_written=True, as_saved=False)
        self._rows.plan_row(chat, thread.meta, thread_id, path, name)


def _mode_of_rewritten(live: Rollout, saved: Rollout, want: Wanted) -> Mode:
    """Compare two files by their messages. Codex's migration rewrites a file without changing those."""
    then, now = _outline(saved), _outline(live)
    mode, has_meta = Mode.between(then, now), bool(live.read_meta())
    if mode is Mode.FILL and (want.cut or not has_meta):  # only the whole saved file can repair it
        mode = Mode.REPLACE if now == then else Mode.DIVERGED
    if not (now.messages or has_meta) and any("payload" not in record for record in live.records()):
        return Mode.DIVERGED  # it is in an unknown format
    return mode


def _has_newer_messages(live: Chat, saved: Chat) -> bool:
    then = saved.outline.load()
    return bool(live.outline.load().messages - then.messages - then.retired)


def _overlap(live: Rollout, saved: Rollout) -> Overlap:
    if live.file.version == saved.file.version:
        return Overlap(saved.file.size, holds_saved=True, holds_no_more=True)
    with live.open() as now, saved.open() as then:
        return Overlap.of(now, then)


def _outline(rollout: Rollout) -> Outline:
    return Outline.of(message.id for _, message in with_messages(rollout.records()) if message)


def _flattened(thread: Thread, thread_id: str) -> Iterator[bytes]:
    """Yield the lines of a chat's history, numbered anew and with only one line of metadata."""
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
        if "ordinal" in record:
            record["ordinal"] = ordinal
        yield jsontext.dumps(record) + b"\n"
        ordinal += 1
