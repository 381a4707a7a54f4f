"""Reads Codex's chats. A chat is all the rollouts with its id, whether or not the index lists it."""

from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from backup_tool.apps.codex.home import CodexHome, Rollout, home_of, homes, rollout_id_in
from backup_tool.apps.codex.index import ThreadIndex
from backup_tool.apps.codex.layout import STATE, THREADS
from backup_tool.apps.codex.thread import Thread, ThreadSummary, unknown_message_in, with_messages
from backup_tool.errors import Unreadable
from backup_tool.model.app import ChatReader, Reading
from backup_tool.model.chat import Chat, Relation, updated
from backup_tool.model.findings import Trace
from backup_tool.model.message import Message, Spending, as_title
from backup_tool.model.outline import Outline
from backup_tool.model.places import without_verbatim
from backup_tool.model.view import View
from backup_tool.sqlite.rows import Table
from backup_tool.system.times import parse_instant
from backup_tool.toolkit import prompt_history
from backup_tool.toolkit.cells import instant_in, text_in
from backup_tool.toolkit.fields import count_at, object_at, text_at

_MORE_THAN_A_DRAFT = 256 << 10
"""A larger file in which no message is found is reported as not understood."""


class RolloutReader(ChatReader):
    """Reads chats from their rollouts. The index gives only their names, and whether they are listed."""

    def chats(self, view: View, reading: Reading) -> Iterator[Chat]:
        for home in homes(view):
            index = ThreadIndex(home)
            # Files are stored in the order of their paths, so this unpacks each part of a snapshot once.
            for thread_id, _ in sorted(home.threads.items(), key=lambda thread: thread[1][0].path):
                current = index.current(thread_id)
                with suppress(Unreadable):
                    if chat := _read(home, current, as_title(index.name(thread_id)), reading):
                        yield updated(
                            chat,
                            store=home.tree.store(current.path),
                            listed=index.lists(thread_id, current.plain_path),
                            archived=current.is_archived,
                            place=f"{home.tree.root.key}/{home.threads[thread_id][0].path}",
                        )

    def messages(self, view: View, chat: Chat) -> Iterator[Message]:
        thread = thread_of(view, chat)
        rolled_back = thread.rolled_back()
        messages = (said or unknown_message_in(record) for record, said in with_messages(thread.records()))
        return (message for message in messages if message and message.id not in rolled_back)

    def spending(self, view: View, chat: Chat) -> Spending:
        """Add up the tokens in the current rollout. The earlier turns of a fork count for its parent."""
        total, last = Spending(), None
        for record in thread_of(view, chat).current.records():
            info = object_at(record, "payload", "info")
            if (turn := object_at(info, "last_token_usage")) and info != last:  # events are repeated
                cached, last = count_at(turn, "cached_input_tokens"), info
                fresh = max(0, count_at(turn, "input_tokens") - cached)
                total += Spending(fresh, count_at(turn, "output_tokens"), cached)
        return total


def thread_of(view: View, chat: Chat) -> Thread:
    home, path = home_of(view, chat.store.root), chat.store.path
    return Thread(home, Rollout(home.tree, path, chat.id, rollout_id_in(path)))


def _read(home: CodexHome, current: Rollout, name: str, reading: Reading) -> Chat | None:
    """Return the chat that continues in a rollout, or None if it is only a draft."""

    def fingerprint(needs: Iterable[str]) -> str:
        rollouts = (r for thread_id in (current.thread_id, *needs) for r in home.threads.get(thread_id, ()))
        return " ".join([current.id, *(rollout.file.mark for rollout in rollouts), name])

    known = reading.known.get(current.thread_id)
    if known and reading.unchanged(known.id, fingerprint(known.needs)):
        return known
    thread = Thread(home, current)
    summary = thread.summarize()
    tally, meta = summary.tally, thread.meta
    if not tally.ids and not summary.missing - {current.id}:
        is_garbled = bool(current.file.size and not meta)
        if is_garbled or summary.has_unread_content or current.file.size > _MORE_THAN_A_DRAFT:
            reading.not_understood.append(str(home.tree.root.path / current.path))
        if not (is_garbled and known):
            return None
    ancestors = {rollout.thread_id for rollout in thread.segments} | summary.missing
    needs = tuple(sorted(ancestors - {current.thread_id, current.id}))
    spawn = object_at(meta, "source", "subagent", "thread_spawn")
    started_by = text_at(meta, "parent_thread_id") or text_at(spawn, "parent_thread_id")
    parent = started_by or text_at(meta, "forked_from_id")
    relation: Relation = "subagent" if started_by else "fork"
    return replace(
        home.tree.chat(current.path, current.thread_id, tally, _outline(thread, summary)),
        title=name or tally.first_prompt,
        project=text_at(meta, "cwd") or None,
        created=parse_instant(meta.get("timestamp")) or tally.first_time,
        prompts=summary.prompts,
        messages=len(tally.ids) - len(summary.rolled_back),
        parent=parent or None,
        relation=relation if parent else None,
        needs=needs,
        damage=_damage(thread, summary),
        has_unread_content=summary.has_unread_content,
        fingerprint="" if summary.missing else fingerprint(needs),
    )


def _outline(thread: Thread, summary: ThreadSummary) -> Outline:
    shown, retired = set(summary.tally.ids) - summary.rolled_back, set(summary.rolled_back)
    for rollout in thread.home.threads[thread.current.thread_id]:
        if rollout is not thread.current:  # it holds the turns that a revert dropped
            retired.update(Thread(thread.home, rollout).summarize().tally.ids)
    parts = {rollout.id for rollout in thread.segments} - summary.missing
    missing = summary.missing | shown if summary.flaws else summary.missing
    return Outline.of(shown, retired - shown, parts, missing, tally=summary.tally)


def _damage(thread: Thread, summary: ThreadSummary) -> str | None:
    if not thread.meta:
        return "its first line cannot be read, so Codex takes it for empty"
    if summary.missing:
        return "a file that holds its earlier turns is missing or cut short"
    if summary.flaws:
        return f"it {next(iter(summary.flaws.values()))}"
    return f"{summary.bad_lines} of its lines cannot be read" if summary.bad_lines else None


def read_traces(view: View, present: Container[str]) -> Iterator[Trace]:
    """Yield what the prompt history and the index still say of chats whose rollouts are gone."""
    with_files = {thread_id for home in homes(view) for thread_id in home.threads}
    for home in homes(view):
        traces = prompt_history.read_traces(home.tree, present, chat="session_id", text="text", time="ts")
        if path := home.database(STATE):
            with suppress(Unreadable), home.databases.database(path) as connection:
                for row in Table(connection, THREADS).select():
                    thread_id, prompt = text_in(row, "id"), text_in(row, "first_user_message")
                    if not (prompt or row.get("name")) or "subagent" in text_in(row, "source"):
                        continue
                    trace = traces.get(thread_id) or Trace(home.databases, path, thread_id)
                    project = without_verbatim(text_in(row, "cwd"))
                    trace = replace(trace, project=project, time=instant_in(row, "updated_at"))
                    traces[thread_id] = trace
                    if prompt and not trace.messages:
                        trace.add_prompt(prompt, instant_in(row, "created_at"))
        index = ThreadIndex(home)
        for thread_id in traces.keys() - with_files:
            yield replace(traces[thread_id], title=index.name(thread_id))
