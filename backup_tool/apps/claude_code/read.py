"""Finds Claude Code's chats.

All transcripts with one id are one chat, which has every message that any of them has. So nothing is lost
when a mere copy goes, and something is when a copy that went its own way does.
"""

import re
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from backup_tool.apps.claude_code import desktop
from backup_tool.apps.claude_code.layout import TranscriptFile, transcripts_by_id
from backup_tool.apps.claude_code.transcript import (
    CUSTOM_TITLE,
    TranscriptSummary,
    is_subagent,
    messages_in,
    spending,
    summarize,
)
from backup_tool.errors import Unreadable
from backup_tool.model.app import ChatReader, Reading
from backup_tool.model.chat import Chat
from backup_tool.model.findings import Trace
from backup_tool.model.message import Message, Spending, Tally, as_title
from backup_tool.model.outline import Outline, OutlineRef
from backup_tool.model.view import View, once_per_view, tree_of
from backup_tool.toolkit import prompt_history

_Branch = tuple[TranscriptFile, TranscriptSummary]
_FINGERPRINT = re.compile(r"(?P<unknown>(?:\?\d+ )*)(?P<state>.*)", re.DOTALL)
"""It starts with the numbers of the transcripts that are not understood, so none is read just for that."""


class TranscriptReader(ChatReader):
    """Reads Claude Code's chats from their transcripts and from Claude Desktop's sidebar."""

    def chats(self, view: View, reading: Reading) -> Iterator[Chat]:
        records = desktop.Sidebar(view)
        for places in transcripts_by_id(view).values():
            with suppress(Unreadable):
                if chat := _read(places, records, reading):
                    is_sure = chat.listed or all(map(records.is_surely_absent, places))
                    yield chat if is_sure else replace(chat, listed=None, fingerprint="")

    def messages(self, view: View, chat: Chat) -> Iterator[Message]:
        """Yield the messages of the fullest transcript, and then those that only another one has."""
        shown: set[str] = set()
        for place, summary in _branches(_summarized(once_per_view(view, transcripts_by_id)[chat.id])):
            yield from messages_in(place.tree, place.path, summary.rewound | shown)
            shown |= summary.current

    def spending(self, view: View, chat: Chat) -> Spending:
        return spending(tree_of(view, chat.store), chat.store.path)


def read_traces(view: View, present: Container[str]) -> Iterator[Trace]:
    for tree in view:
        traces = prompt_history.read_traces(tree, present, chat="sessionId", text="display", time="timestamp")
        yield from traces.values()


def _read(places: Sequence[TranscriptFile], records: desktop.Sidebar, reading: Reading) -> Chat | None:
    state = "\n".join(_state(place, records) for place in places)
    chat = reading.known.get(places[0].id)
    own = next((place for place in places if chat and place.tree.store(place.path) == chat.store), None)
    noted = _FINGERPRINT.fullmatch(chat.fingerprint) if chat else None
    if chat and own and noted and noted["state"] == state:
        unknown = [int(number) for number in re.findall(r"\d+", noted["unknown"])]
        chat = replace(chat, ages_from=chat.ages_from and _ages_from(own))
    else:
        summaries = _summarized(places)
        unknown = [n for n, (_, each) in enumerate(summaries) if each.has_unknown_content or each.is_garbled]
        fingerprint = "".join(f"?{number} " for number in unknown) + state
        branches = _branches(summaries)
        chat = _describe(branches, records, fingerprint) if branches else None
    reading.not_understood += (str(places[number].tree.root.path / places[number].path) for number in unknown)
    return chat


def _state(place: TranscriptFile, records: desktop.Sidebar) -> str:
    """Return a text that changes whenever the chat might, without reading the transcript."""
    files, record = place.tree.files, records.of(place)
    facts = [files[path].mark for path in (place.path, place.meta_path) if path in files]
    if record:
        facts += [record.title, str(record.archived)]
    if record and place.session:
        facts += [record.chat, record.folder]
    return " ".join(facts)


def _summarized(places: Sequence[TranscriptFile]) -> list[_Branch]:
    return [(place, summarize(place.tree, place.path)) for place in places]


def _branches(summaries: Sequence[_Branch]) -> list[_Branch]:
    """Return the transcripts that add something to the others, the fullest first."""
    kept: list[_Branch] = []
    for place, summary in sorted(summaries, key=lambda branch: -len(branch[1].tally.ids)):
        if summary.is_chat and not any(other.ids >= summary.ids for _, other in kept):
            kept.append((place, summary))
    return kept


def _describe(branches: Sequence[_Branch], records: desktop.Sidebar, fingerprint: str) -> Chat:
    (place, summary), summaries = branches[0], [summary for _, summary in branches]
    subagent = is_subagent(place.path)
    parent = (place.parent or summary.session) if subagent else summary.forked_from
    record, from_desktop = records.of(place), summary.from_desktop or place.session is not None
    current = set[str]().union(*(each.current for each in summaries))
    rewound = set[str]().union(*(each.rewound for each in summaries)) - current
    prompts = set[str]().union(*(each.prompts for each in summaries)) & current
    sizes = {name: size for each in reversed(summaries) for name, size in each.tally.sizes.items()}
    # An agent session runs in a folder of Desktop's own, or in a virtual machine.
    project = (record and record.folder) if place.session else summary.project
    return Chat(
        tool=place.tree.root.tool,
        id=place.id,
        store=place.tree.store(place.path),
        outline=OutlineRef.to(Outline.of(current, rewound, tally=Tally(sizes=sizes))),
        title=_title(place, summary, record),
        project=project or None,
        created=summary.tally.first_time,
        updated=max(filter(None, (each.tally.last_time for each in summaries)), default=None),
        prompts=len(prompts),
        messages=len(current),
        parent=parent or None,
        relation="subagent" if subagent else "fork" if parent else None,
        needs=(parent,) if subagent and parent else (),
        listed=subagent or record is not None or not from_desktop,
        archived=record is not None and record.archived,
        place=f"{place.tree.root.key}/{place.folder}",
        damage=next(filter(None, (each.damage for each in summaries)), None),
        ages_from=None if from_desktop else _ages_from(place),
        fingerprint=fingerprint,
    )


def _title(place: TranscriptFile, summary: TranscriptSummary, record: desktop.SidebarRecord | None) -> str:
    is_named = record is not None and record.chat == place.id
    given = (
        record.title if record and is_named else place.tree.json_object(place.meta_path).get("description")
    )
    titles = (summary.titles.get(CUSTOM_TITLE), as_title(given), summary.title)
    return next(filter(None, titles), summary.tally.first_prompt)


def _ages_from(place: TranscriptFile) -> int:
    """Return the time that the clean-up goes by. It takes a subagent when it takes the parent."""
    files = place.tree.files
    return files.get(f"{place.folder}/{place.parent}.jsonl", files[place.path]).modified_ns // 1_000_000
