"""Reads Claude Code's chats.

All transcripts with one id are one chat, which has every message that any of them has. So deleting a mere
copy is no loss, but deleting a copy with messages of its own is.
"""

from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile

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
from backup_tool.model.chat import Chat, Relation
from backup_tool.model.findings import Trace
from backup_tool.model.message import Message, Spending, Tally, as_title
from backup_tool.model.outline import Outline, OutlineRef
from backup_tool.model.view import View, once_per_view, tree_of
from backup_tool.toolkit import prompt_history
from backup_tool.toolkit.fields import text_at

_Branch = tuple[TranscriptFile, TranscriptSummary]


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


def _read(places: Sequence[TranscriptFile], sidebar: desktop.Sidebar, reading: Reading) -> Chat | None:
    """Return the chat in the transcripts with one id, and report those that are not understood."""
    state = "\n".join(_state(place, sidebar) for place in places)
    known = reading.known.get(places[0].id)
    unknown = _unknown_in(known.fingerprint) if known else []
    for place in places:
        if chat := reading.unchanged(place.id, _fingerprint(unknown, state), place.tree.store(place.path)):
            if chat.ages_from:
                chat = replace(chat, ages_from=_ages_from(place))
            break
    else:
        summaries = _summarized(places)
        unknown = [n for n, (_, each) in enumerate(summaries) if each.has_unknown_content or each.is_garbled]
        branches = _branches(summaries)
        chat = _describe(branches, sidebar, _fingerprint(unknown, state)) if branches else None
    reading.not_understood += (str(places[number].tree.root.path / places[number].path) for number in unknown)
    return chat


def _fingerprint(unknown: Sequence[int], state: str) -> str:
    """Note the numbers of the transcripts that are not understood, so that none is read again for that."""
    return "".join(f"?{number} " for number in unknown) + state


def _unknown_in(fingerprint: str) -> list[int]:
    return [int(word[1:]) for word in takewhile(lambda word: word.startswith("?"), fingerprint.split())]


def _state(place: TranscriptFile, sidebar: desktop.Sidebar) -> str:
    """Return a text that changes whenever the chat might, without reading the transcript."""
    files, record = place.tree.files, sidebar.of(place)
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


def _describe(branches: Sequence[_Branch], sidebar: desktop.Sidebar, fingerprint: str) -> Chat:
    (place, summary), summaries = branches[0], [summary for _, summary in branches]
    subagent = is_subagent(place.path)
    relation: Relation | None
    if subagent:
        relation, parent = "subagent", place.parent or summary.session
    else:
        relation, parent = "fork" if summary.forked_from else None, summary.forked_from
    record, project = sidebar.of(place), summary.project
    from_desktop = summary.from_desktop or place.session is not None
    if place.session:  # it runs in a folder of Desktop's own, or in a virtual machine
        project = record.folder if record else ""
    current = {name for each in summaries for name in each.current}
    rewound = {name for each in summaries for name in each.rewound} - current
    prompts = {name for each in summaries for name in each.prompts} & current
    sizes = {name: size for each in reversed(summaries) for name, size in each.tally.sizes.items()}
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
        relation=relation,
        needs=(parent,) if subagent and parent else (),
        listed=subagent or record is not None or not from_desktop,
        archived=record is not None and record.archived,
        place=f"{place.tree.root.key}/{place.folder}",
        damage=next(filter(None, (each.damage for each in summaries)), None),
        ages_from=None if from_desktop else _ages_from(place),
        fingerprint=fingerprint,
    )


def _title(place: TranscriptFile, summary: TranscriptSummary, record: desktop.SidebarRecord | None) -> str:
    if record and record.chat == place.id:
        given = record.title
    else:
        given = text_at(place.tree.json_object(place.meta_path), "description")
    titles = (summary.titles.get(CUSTOM_TITLE), as_title(given), summary.title)
    return next(filter(None, titles), summary.tally.first_prompt)


def _ages_from(place: TranscriptFile) -> int:
    """Return the time that the clean-up goes by. It deletes a subagent along with its parent."""
    files = place.tree.files
    return files.get(f"{place.folder}/{place.parent}.jsonl", files[place.path]).modified_ns // 1_000_000
