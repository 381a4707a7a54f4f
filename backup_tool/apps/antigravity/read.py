"""Finds Antigravity's chats: all that any conversation file, `brain` folder or list names."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import replace

from xxhash import xxh3_64_hexdigest

from backup_tool.apps.antigravity.formats.conversation import ConversationCopy
from backup_tool.apps.antigravity.formats.logs import SHORT_LOGS
from backup_tool.apps.antigravity.formats.products import Product, all_agree, find_products
from backup_tool.apps.antigravity.formats.summary import Summary
from backup_tool.apps.antigravity.layout import HISTORY
from backup_tool.model.app import ChatReader, Reading
from backup_tool.model.chat import Chat
from backup_tool.model.findings import Trace
from backup_tool.model.message import ContentIds, Message, Tally, as_title
from backup_tool.model.outline import Outline
from backup_tool.model.places import uri_to_project
from backup_tool.model.view import View, is_within, once_per_view
from backup_tool.toolkit import prompt_history
from backup_tool.toolkit.unread import is_real_content

_UNTITLED = "(no readable text)"
_FURTHER_COPY = "a further copy"
"""It stands for each copy after the first. Its hash is in stored outlines, so it never changes."""


class AntigravityReader(ChatReader):
    """Reads Antigravity's chats. The copies that several products have of one id are one chat."""

    def chats(self, view: View, reading: Reading) -> Iterator[Chat]:
        products = find_products(view)
        for chat_id in sorted(set().union(*(product.chat_ids for product in products))):
            if (copies := _copies(products, chat_id)) and (chat := _read_chat(copies, reading)):
                yield chat
        for product in products:
            for chat_list in product.lists_in_use:
                if chat_list.unknown_format:
                    reading.not_understood.append(str(chat_list.tree.root.path / chat_list.path))

    def messages(self, view: View, chat: Chat) -> Iterator[Message]:
        copies = _copies(once_per_view(view, find_products), chat.id)
        copy = next((copy for copy in copies if copy.store == chat.store), None)
        if copy and copy.fullest and copy.fullest.ids:
            yield from copy.fullest.messages()
        else:
            is_encrypted = chat.store.path.endswith(".pb") and not chat.remnant
            reason = "only Antigravity can open its encrypted file" if is_encrypted else "no steps are left"
            notice = f"This chat has no readable text: it has no log, and {reason}."
            yield Message("no-text", "system", notice)

    def tally(self, view: View, chat: Chat) -> Tally:
        return _tally(_copies(once_per_view(view, find_products), chat.id))


def read_traces(view: View, present: Container[str]) -> Iterator[Trace]:
    """Yield the chats that only the CLI's prompt history still names."""
    fields = {"chat": "conversationId", "text": "display", "time": "timestamp"}
    for product in find_products(view):
        path = f"{product.folder}/{HISTORY}"
        traces = prompt_history.read_traces(product.tree, present, path=path, **fields)
        yield from (trace for trace in traces.values() if not product.conversation_paths(trace.id))


def _copies(products: Sequence[Product], chat_id: str) -> list[ConversationCopy]:
    """Return the copies that the app can open or, failing that, whatever is left of the chat."""
    copies = [ConversationCopy(product, chat_id) for product in products if chat_id in product.chat_ids]
    return [copy for copy in copies if copy.resumed_from] or [copy for copy in copies if copy.store]


def _read_chat(copies: list[ConversationCopy], reading: Reading) -> Chat | None:
    chat_id, fingerprint = copies[0].id, _fingerprint(copies)
    if chat := reading.unchanged(chat_id, fingerprint):
        return chat
    chat, known = _describe(copies, fingerprint), reading.known.get(chat_id)
    if any(copy.store == (known or chat).store and _is_locked(copy) for copy in copies):
        return None  # so it counts as unknown, not as lost
    if known and any(map(_is_partly_unreadable, copies)):
        return known
    return None if all(map(_is_draft, copies)) else chat


def _is_locked(copy: ConversationCopy) -> bool:
    return any(path in copy.tree.unread for path in copy.resumed_from)


def _is_partly_unreadable(copy: ConversationCopy) -> bool:
    logs = f"{copy.product.folder}/brain/{copy.id}/.system_generated/logs"
    needed = [copy.database.path] if copy.database else [logs, *copy.resumed_from, *copy.paths]
    return any(is_within(path, unread) for unread in copy.tree.unread for path in needed)


def _is_draft(copy: ConversationCopy) -> bool:
    return bool(copy.database) and not copy.damage and not any(each.ids for each in copy.sources.values())


def _fingerprint(copies: list[ConversationCopy]) -> str:
    facts = [
        (
            copy.product.key,
            [(path, copy.tree.files[path].mark) for path in copy.paths],
            copy.listings,
            copy.product.shows(copy.id),
            copy.product.workspaces.get(copy.id),
        )
        for copy in copies
    ]
    return xxh3_64_hexdigest(ascii(facts).encode())


def _describe(copies: list[ConversationCopy], fingerprint: str) -> Chat:
    main = max(copies, key=lambda copy: len(copy.tally.ids))
    store, tally = main.store, main.tally
    assert store
    summary = Summary.merged(copy.summary for copy in (main, *copies))
    project = uri_to_project(summary.folder_uri) or main.product.workspaces.get(main.id) or None
    parent = summary.parent.lower() if summary.parent.lower() != main.id else ""
    written = max((main.tree.files[path].modified for path in main.resumed_from), default=0)
    title = as_title(summary.title) or tally.first_prompt
    has_unread = any(c.facts.is_unknown_format or is_real_content(c.facts.unread_prose) for c in copies)
    return replace(
        main.tree.chat(store.path, main.id, tally, _outline(copies)),
        store=store,  # a list that names it can be below another root
        title=title if title or tally.ids else _UNTITLED,
        project=project,
        branch=summary.branch or None,
        created=summary.created,
        updated=max(summary.updated or 0, tally.last_time or 0) or written or None,
        parent=parent or None,
        relation="subagent" if parent else None,
        listed=bool(main.resumed_from) and all_agree(copy.product.shows(copy.id) for copy in copies),
        place="\n".join((*(copy.product.key for copy in copies), summary.folder_uri)),
        remnant=not main.resumed_from,
        damage=next(filter(None, (copy.damage for copy in copies)), None),
        has_unread_content=has_unread,
        fingerprint=fingerprint,
    )


def _outline(copies: list[ConversationCopy]) -> Outline:
    """Outline the messages of all copies, so that a loss in one product is not hidden by another's copy."""
    tally, ids = _tally(copies), ContentIds()
    messages = [*tally.ids, *(ids.next(_FURTHER_COPY) for _ in copies[1:])]
    has, lacks = zip(*(copy.parts() for copy in copies), strict=True)
    parts = set().union(*has)
    return Outline.of(messages, (), parts, set().union(*lacks) - parts, tally=tally)


def _tally(copies: list[ConversationCopy]) -> Tally:
    """Count the steps of all copies.

    A short log cuts long texts by design, so it gives no sizes while it is just ahead of a full one.
    """
    tally, ids = Tally(), ContentIds()
    for copy in copies:
        has_full_log = any(not path.endswith(SHORT_LOGS) for path in copy.sources)
        is_short = copy.fullest and not copy.database and copy.fullest.path.endswith(SHORT_LOGS)
        is_cut = has_full_log and is_short
        for step in copy.tally.ids:
            tally.count(ids.next(step), "system", None, size=None if is_cut else copy.tally.sizes[step])
    return tally
