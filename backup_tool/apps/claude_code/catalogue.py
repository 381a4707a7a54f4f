"""Finds Claude Code's chats. A transcript's file name is its chat's id."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from backup_tool.apps.app import Reading
from backup_tool.apps.chat import Chat, OutlineRef, as_title
from backup_tool.apps.claude_code import desktop
from backup_tool.apps.claude_code.transcript import CUSTOM_TITLE, is_subagent, summarize
from backup_tool.apps.view import Tree, View
from backup_tool.errors import Unreadable

TRANSCRIPT = re.compile(
    r"(?P<folder>projects/[^/]+)/(?:(?P<parent>[^/]+)/subagents/(?:.+/)?)?(?P<id>[^./][^/]*)\.jsonl",
    re.DOTALL,
)


def read_chats(view: View, reading: Reading) -> Iterator[Chat]:
    records, all_read = desktop.read_records(view), desktop.all_records_read(view)
    for tree in view:
        for name in filter(None, map(TRANSCRIPT.fullmatch, tree.under("projects"))):
            with suppress(Unreadable):
                if chat := _read(tree, name, records.get(name["id"]), reading):
                    yield chat if chat.listed or all_read else replace(chat, listed=None, fingerprint="")


def _read(tree: Tree, name: re.Match[str], record: desktop.Record | None, reading: Reading) -> Chat | None:
    path, store, known = name[0], tree.store(name[0]), reading.known.get(name["id"])
    meta = path.removesuffix(".jsonl") + ".meta.json"
    # The clean-up takes a subagent when it takes the parent.
    dated = tree.files.get(f"{name['folder']}/{name['parent']}.jsonl", tree.files[path])
    modified = dated.modified_ns // 1_000_000
    marks = [tree.files[file].mark for file in (path, meta) if file in tree.files]
    fingerprint = " ".join([*marks, *([record.title, str(record.archived)] if record else [])])
    if known and (known.store, known.fingerprint) == (store, fingerprint):
        return replace(known, ages_from=known.ages_from and modified)

    summary, subagent = summarize(tree, path), is_subagent(path)
    if not summary.is_understood or (tree.files[path].size and not summary.has_records):
        reading.not_understood.append(str(tree.root.path / path))
    if not summary.tally.ids and not (summary.title and summary.is_understood):
        return None
    parent = (name["parent"] or summary.session) if subagent else summary.forked_from
    titles = (
        summary.titles.get(CUSTOM_TITLE),
        as_title(record.title if record else tree.json_object(meta).get("description")),
        summary.title,
    )
    return Chat(
        tool=tree.root.tool,
        id=name["id"],
        store=store,
        outline=OutlineRef.to(summary.outline),
        title=next(filter(None, titles), summary.tally.first_prompt),
        project=summary.project or None,
        created=summary.tally.first_time,
        updated=summary.tally.last_time,
        prompts=summary.tally.prompts,
        messages=len(summary.tally.ids) - len(summary.rewound),
        parent=parent or None,
        relation="subagent" if subagent else "fork" if parent else None,
        needs=(parent,) if subagent and parent else (),
        listed=subagent or record is not None or not summary.from_desktop,
        archived=record is not None and record.archived,
        place=f"{store.root}/{name['folder']}",
        damage=summary.damage,
        ages_from=None if summary.from_desktop else modified,
        fingerprint=fingerprint,
    )
