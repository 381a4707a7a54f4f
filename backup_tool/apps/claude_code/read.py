"""Reads Claude Code's chats.

All transcripts with one id are one chat, which has every message that any of them has. So deleting a mere
copy is no loss, but deleting a copy with messages of its own is.
"""

from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from backup_tool.apps.claude_code import desktop
from backup_tool.apps.claude_code.layout import TranscriptFile, transcripts_by_id
from backup_tool.apps.claude_code.transcript import (
    CUSTOM_TITLE,
    TranscriptSummary,
    may_be_rewound,
    messages_in,
)
from backup_tool.errors import Unreadable
from backup_tool.model.app import ChatReader, Reading
from backup_tool.model.chat import Chat, Relation, updated
from backup_tool.model.findings import Document, Trace
from backup_tool.model.message import Message, Spending, Tally, as_title
from backup_tool.model.outline import Outline
from backup_tool.model.view import View, once_per_view, tree_of
from backup_tool.system import jsonl
from backup_tool.toolkit import prompt_history
from backup_tool.toolkit.fields import amount_at, count_at, object_at, text_at


class TranscriptReader(ChatReader):
    """Reads Claude Code's chats from their transcripts and from Claude Desktop's sidebar."""

    def chats(self, view: View, reading: Reading) -> Iterator[Chat]:
        sidebar = desktop.Sidebar(view)
        for places in transcripts_by_id(view).values():
            with suppress(Unreadable):
                if chat := _read(places, sidebar, reading):
                    is_sure = chat.listed or all(map(sidebar.is_surely_absent, places))
                    yield chat if is_sure else replace(chat, listed=None, fingerprint="")

    def messages(self, view: View, chat: Chat) -> Iterator[Message]:
        """Yield the messages of the fullest transcript, and then those that only another one has."""
        places, shown = once_per_view(view, transcripts_by_id)[chat.id], set[str]()
        if len(places) == 1 and not may_be_rewound(places[0]):
            yield from messages_in(places[0], ())
            return
        for summary in _distinct(map(TranscriptSummary, places)):
            yield from messages_in(summary.place, summary.rewound | shown)
            shown |= summary.ids - summary.rewound

    def spending(self, view: View, chat: Chat) -> Spending:
        """Add up the usage. Each block of a reply repeats its tokens, and each cost is a running total."""
        replies, cost = dict[str, Spending](), 0.0
        with tree_of(view, chat.store).open(chat.store.path) as stream:
            for record in jsonl.Records(stream):
                cost = max(cost, amount_at(record, "totalCostUSD"))
                if (usage := object_at(record, "message", "usage")) and "forkedFrom" not in record:
                    cached = sum(count_at(usage, f"cache_{use}_input_tokens") for use in ("read", "creation"))
                    replies[text_at(record, "message", "id") or text_at(record, "uuid")] = Spending(
                        count_at(usage, "input_tokens"), count_at(usage, "output_tokens"), cached
                    )
        return sum(replies.values(), Spending(cost_usd=cost))


def read_traces(view: View, present: Container[str]) -> Iterator[Trace]:
    for tree in view:
        traces = prompt_history.read_traces(tree, present, chat="sessionId", text="display", time="timestamp")
        yield from traces.values()


def read_documents(view: View, chats: Sequence[Chat]) -> Iterator[tuple[Chat, Document]]:
    for chat in chats:
        for place in once_per_view(view, transcripts_by_id)[chat.id] if chat.damage else ():
            yield chat, TranscriptSummary(place).as_document()


def _read(places: Sequence[TranscriptFile], sidebar: desktop.Sidebar, reading: Reading) -> Chat | None:
    """Return the chat in the transcripts with one id, and report those that are not understood."""
    fingerprint = "\n".join(_state(place, sidebar) for place in places)
    for place in places:
        if chat := reading.unchanged(place.id, fingerprint, place.tree.store(place.path)):
            return updated(chat, ages_from=_ages_from(place)) if chat.ages_from else chat
    summaries = [TranscriptSummary(place) for place in places]
    distinct = _distinct(summaries)
    for summary in summaries:
        # A chat can report only its own store, so any other such file is read again each time.
        if (summary.has_unknown_content or summary.is_garbled) and summary not in distinct[:1]:
            reading.not_understood.append(str(summary.place.tree.root.path / summary.place.path))
            fingerprint = ""
    return _describe(distinct, sidebar, fingerprint) if distinct else None


def _state(place: TranscriptFile, sidebar: desktop.Sidebar) -> str:
    """Return a text that changes whenever the chat might, without reading the transcript."""
    files, record = place.tree.files, sidebar.of(place)
    facts = [files[path].mark for path in (place.path, place.meta_path) if path in files]
    if record:
        facts += [record.title, str(record.archived)]
    if record and place.session:
        facts += [record.chat, record.folder]
    return " ".join(facts)


def _distinct(summaries: Iterable[TranscriptSummary]) -> list[TranscriptSummary]:
    """Return the transcripts that add something to the others, the fullest first."""
    kept: list[TranscriptSummary] = []
    for summary in sorted(summaries, key=lambda summary: -len(summary.ids)):
        if summary.is_chat and not any(other.ids >= summary.ids for other in kept):
            kept.append(summary)
    return kept


def _describe(summaries: Sequence[TranscriptSummary], sidebar: desktop.Sidebar, fingerprint: str) -> Chat:
    summary, place = summaries[0], summaries[0].place
    parent = (place.parent or summary.session) if place.is_subagent else summary.forked_from
    relation: Relation = "subagent" if place.is_subagent else "fork"
    record, project = sidebar.of(place), summary.project
    from_desktop = summary.from_desktop or place.session is not None
    if place.session:  # it runs in a folder of Desktop's own, or in a virtual machine
        project = record.folder if record else ""
    current = {name for each in summaries for name in each.ids - each.rewound}
    rewound = {name for each in summaries for name in each.rewound} - current
    prompts = {name for each in summaries for name in each.prompts} & current
    sizes = {name: size for each in reversed(summaries) for name, size in each.tally.sizes.items()}
    out_of_reach = {name for each in summaries if each.flaw for name in each.ids - each.rewound}
    outline = Outline.of(current, rewound, missing=out_of_reach, tally=Tally(sizes=sizes))
    return replace(
        place.tree.chat(place.path, place.id, summary.tally, outline),
        title=_title(summary, record),
        project=project or None,
        updated=max(filter(None, (each.tally.last_time for each in summaries)), default=None),
        prompts=len(prompts),
        messages=len(current),
        parent=parent or None,
        relation=relation if parent or place.is_subagent else None,
        needs=(parent,) if place.is_subagent and parent else (),
        listed=place.is_subagent or record is not None or not from_desktop,
        archived=record is not None and record.archived,
        place=f"{place.tree.root.key}/{place.folder}",
        damage=next(filter(None, (each.damage for each in summaries)), None),
        has_unread_content=summary.has_unknown_content or summary.is_garbled,
        ages_from=None if from_desktop else _ages_from(place),
        fingerprint=fingerprint,
    )


def _title(summary: TranscriptSummary, record: desktop.SidebarRecord | None) -> str:
    place = summary.place
    if record and record.chat == place.id:
        given = record.title
    else:
        given = text_at(place.tree.json_object(place.meta_path), "description")
    titles = (summary.titles.get(CUSTOM_TITLE), as_title(given), summary.title)
    return next(filter(None, titles), summary.tally.first_prompt)


def _ages_from(place: TranscriptFile) -> int:
    """Return the time that the clean-up goes by. It deletes a subagent along with its parent."""
    files = place.tree.files
    return files.get(f"{place.folder}/{place.parent}.jsonl", files[place.path]).modified
