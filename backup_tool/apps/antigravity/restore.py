"""Plans the restore of Antigravity's chats: each product's copy by itself, and the lists last of all.

No entry is ever added for a chat that has no conversation file, as that is reported to break the chat panel.
A corrupt list database is rebuilt with all of the snapshot's entries, whichever chats are restored.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from backup_tool.apps.antigravity.copies import plan_files, renamed_entry
from backup_tool.apps.antigravity.formats.conversation import ConversationCopy
from backup_tool.apps.antigravity.formats.lists import ProtobufSummaryList, SummaryList, SummaryTable
from backup_tool.apps.antigravity.formats.products import Product, find_products
from backup_tool.apps.antigravity.formats.steps import StepFacts, cut_steps
from backup_tool.apps.antigravity.formats.summary import Summary
from backup_tool.apps.antigravity.layout import PROJECTS
from backup_tool.model.app import Batches
from backup_tool.model.chat import Alias, Chat, Store
from backup_tool.model.draft import Draft, Wanted
from backup_tool.model.outline import Mode, Outline
from backup_tool.model.places import project_to_uri
from backup_tool.model.view import View, is_prefix, unknown_layout
from backup_tool.toolkit.table_target import healthy_image, plan_rebuild

_ONLY_AN_ENTRY = "the snapshot has only its list entry, which can break Antigravity's chat panel on its own"
_NO_LIST = "Antigravity has no list yet; start it once, quit it, and run this again"


def plan_restore(batches: Batches, draft: Draft) -> None:
    planner = _Planner(draft)
    for saved, wanted in batches:
        products = find_products(saved)
        for want in wanted:
            planner.plan_chat(want, [product for product in products if want.saved.id in product.files])
    planner.plan_lists()


def plan_relist(chats: Sequence[Chat], draft: Draft) -> None:
    """Plan entries with no snapshot: from another of the product's lists, or made from the conversation."""
    for product in find_products(draft.live):
        own = [chat for chat in chats if product.conversation_paths(chat.id)]
        # Which of its own lists a version goes by is not known for certain, so they are kept in step.
        beside = (each for each in product.all_lists if each.tree is product.tree and each.exists)
        for chat_list in dict.fromkeys((*product.lists_in_use, *beside)):
            if missing := [chat for chat in own if chat_list.shows(chat.id) is False]:
                _plan_new_entries(chat_list, product, missing, draft)
        if not product.lists_in_use:
            for chat_id in {chat.id for chat in own} - draft.verdicts.keys():
                draft.decide(chat_id, "unavailable", _NO_LIST)


def files_named_by(view: View, lists: Collection[Store]) -> Iterator[Store]:
    """Yield the conversation files of the chats that these lists name."""
    for product in find_products(view):
        for chat_list in product.all_lists:
            if chat_list.store in lists:
                for chat_id in chat_list.summaries:
                    yield from map(product.tree.store, product.conversation_paths(chat_id))


class _Planner:
    """Plans each chat's files at once, and collects its list entries for the end."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._live = {product.key: product for product in find_products(draft.live)}
        self._entries: defaultdict[SummaryList, dict[str, SummaryList]] = defaultdict(dict)
        """For each list on disk, the saved list from which each chat's entry comes."""
        self._made_entries: defaultdict[SummaryList, dict[str, bytes]] = defaultdict(dict)
        """For each list on disk, the protobuf summary of each copy."""
        self._relisted: set[str] = set()

    def plan_chat(self, want: Wanted, products: list[Product]) -> None:
        chat_id, overwrite = want.saved.id, want.mode is Mode.OVERWRITE
        copies = [ConversationCopy(product, chat_id) for product in products]
        if not copies and want.live is None:
            self._draft.decide(chat_id, "unavailable", _ONLY_AN_ENTRY)
        for saved, live in self._paired([copy for copy in copies if copy.resumed_from] or copies):
            if live.facts.is_unknown_format and not saved.facts.is_unknown_format:
                raise unknown_layout(live.tree, live.resumed_from[0], "no table of steps")
            if want.alias:
                if not self._plan_as(want.alias, saved, live):
                    self._draft.conflict(chat_id)
                continue
            if not overwrite and self._refill(saved, live):
                continue  # whatever else is lost follows in the next round
            if not overwrite and live.resumed_from and _mode(saved.facts, live.facts) is Mode.DIVERGED:
                self._plan_copy(want.saved, saved, live)
                continue
            written = self._plan_files(saved, live, overwrite)
            if saved.resumed_from and (live.resumed_from or written):
                self._plan_project(saved, live)
                self._plan_entries(saved, live, is_replaced=bool(written & set(live.resumed_from)))

    def plan_lists(self) -> None:
        """Plan each list in one go, whichever snapshots its entries come from."""
        for chat_id in self._relisted - self._draft.owners() - self._draft.verdicts.keys():
            self._draft.decide(chat_id, "relist")
        for chat_list in dict.fromkeys((*self._entries, *self._made_entries)):
            chat_list.plan_entries(self._entries[chat_list], self._made_entries[chat_list], self._draft)

    def _plan_copy(self, chat: Chat, saved: ConversationCopy, live: ConversationCopy) -> None:
        alias = Alias.for_copy(chat)
        earlier = ConversationCopy(live.product, alias.id)
        if earlier.resumed_from and _mode(saved.facts, earlier.facts) is Mode.FILL:
            self._draft.decide(chat.id, "unchanged", f"it was restored as {alias.id}")
        elif not earlier.resumed_from and self._plan_as(alias, saved, live):
            self._draft.copied(chat.id, alias.id)
        else:
            self._draft.conflict(chat.id)

    def _plan_as(self, alias: Alias, saved: ConversationCopy, beside: ConversationCopy) -> bool:
        """Plan a saved conversation under another id, and return False if that cannot be done."""
        if not plan_files(saved, beside.product, alias, self._draft):
            return False
        lists = (*beside.product.lists_naming(saved.id), *saved.product.lists_naming(saved.id))
        entry = next(filter(None, (each.raw_summary(saved.id) for each in lists)), saved.summary.as_entry())
        for chat_list in dict.fromkeys(
            (*beside.product.lists_in_use, *beside.product.lists_naming(saved.id))
        ):
            if chat_list.shows(alias.id) is False and chat_list.path not in chat_list.tree.corrupt:
                self._made_entries[chat_list][alias.id] = renamed_entry(entry, saved.id, alias)
        return True

    def _paired(self, copies: list[ConversationCopy]) -> Iterator[tuple[ConversationCopy, ConversationCopy]]:
        """Yield each saved copy with its place on disk: its own product, unless it has moved to another."""
        earlier = {copy.product.key for copy in copies if copy.resumed_from}
        taken: set[str] = set()
        for saved in copies:
            key = saved.product.key
            holders = [product.key for product in self._live.values() if product.conversation_paths(saved.id)]
            if key not in holders:
                key = next((other for other in holders if other not in earlier | taken), key)
            if key not in self._live:
                self._live[key] = Product(self._draft.counterpart(saved.tree), saved.product.folder, ())
            taken.add(key)
            yield saved, ConversationCopy(self._live[key], saved.id)

    def _refill(self, saved: ConversationCopy, live: ConversationCopy) -> bool:
        """Plan to put back the steps whose text was blanked or cut, and say whether there are any."""
        sizes = live.tally.sizes
        if saved.damage or all(sizes.get(step, 0) >= size for step, size in saved.tally.sizes.items()):
            return False
        is_planned = False
        if saved.database and live.database and not live.damage:
            edits = self._draft.database(live.tree, live.database.path).edits
            for row in cut_steps(saved.database, live.database):
                edits.copy("steps", {"idx": row["idx"]}, row, saved.tree.files[saved.database.path], saved.id)
                is_planned = True
        for log in (source for source in saved.sources.values() if source is not saved.database):
            target = live.product.folder + log.path.removeprefix(saved.product.folder)
            is_planned |= self._draft.refill_lines(live.tree, target, saved.tree, log.path, saved.id)
        return is_planned

    def _plan_files(self, saved: ConversationCopy, live: ConversationCopy, overwrite: bool) -> set[str]:
        """Plan a copy's files, and return the conversation files. Those go last, as they make it a chat."""
        written = set()
        for path in sorted(saved.paths, key=lambda path: path in saved.resumed_from):
            target = live.product.folder + path.removeprefix(saved.product.folder)
            if target in live.tree.corrupt:
                if plan_rebuild(live.tree, target, healthy_image(saved.tree, path), self._draft):
                    self._draft.decide(saved.id, "restore", "its database is rebuilt")
            elif _is_needed(saved, path, live, target, overwrite):
                self._draft.put(live.tree, target, saved.tree.files[path], saved.id)
                if path in saved.resumed_from and live.tree.knows(target):
                    written.add(target)
        return written

    def _plan_project(self, saved: ConversationCopy, live: ConversationCopy) -> None:
        path = f"{PROJECTS}/{saved.summary.project_id}.json"
        if path in saved.tree.files and path not in live.tree.files:
            self._draft.put(live.tree, path, saved.tree.files[path], saved.id)

    def _plan_entries(self, saved: ConversationCopy, live: ConversationCopy, *, is_replaced: bool) -> None:
        chat_id = saved.id
        sources = {chat_list.store: chat_list for chat_list in saved.product.lists_naming(chat_id)}
        if not sources:
            return
        for chat_list in _lists_to_write(live.product, set(sources), self._draft):
            is_shown, twin = chat_list.shows(chat_id), sources.get(chat_list.store)
            where = chat_list.tree.root.path / chat_list.path
            source = next((s for s in (twin, *sources.values()) if s and chat_list.accepts(s, chat_id)), None)
            if chat_list.unknown_format:
                raise unknown_layout(chat_list.tree, chat_list.path, chat_list.unknown_format)
            if chat_list.path in chat_list.tree.corrupt:
                image = healthy_image(twin.tree, twin.path) if twin else None
                if plan_rebuild(chat_list.tree, chat_list.path, image, self._draft):
                    self._relisted.add(chat_id)
            elif is_shown and not (is_replaced and twin):
                continue
            elif is_shown is None:
                self._draft.note(f"{where} is excluded or cannot be read, so no chat is added to that list.")
            elif source is None:
                self._draft.note(f"The snapshot has no entry that fits {where}, so it lacks some chats.")
            else:
                self._entries[chat_list][chat_id] = source
                self._relisted.add(chat_id)


def _lists_to_write(product: Product, had_it: set[Store], draft: Draft) -> list[SummaryList]:
    """Return the lists that the product goes by, and any other that had the chat.

    A list is created only if the product has none as good: it would hide every chat that it lacks.
    """
    earlier = [chat_list for chat_list in product.all_lists if chat_list.store in had_it]
    best = next((rank for rank in product.ranks if any(one.exists or one in earlier for one in rank)), [])
    if any(each.exists and not draft.is_unfinished(each.tree, each.path) for each in best):
        return [chat_list for chat_list in dict.fromkeys((*best, *earlier)) if chat_list.exists]
    return earlier


def _plan_new_entries(chat_list: SummaryList, product: Product, chats: Sequence[Chat], draft: Draft) -> None:
    summaries = {chat.id: _summary(product, chat) for chat in chats}
    entries = {}
    for chat_id, summary in summaries.items():
        in_other_lists = (other.raw_summary(chat_id) for other in product.all_lists)
        entries[chat_id] = next(filter(None, in_other_lists), None) or summary.as_entry()
        draft.decide(chat_id, "relist")
    if isinstance(chat_list, ProtobufSummaryList):
        chat_list.plan_summaries(entries, draft)
    elif isinstance(chat_list, SummaryTable):
        chat_list.plan_rows({key: each.as_row(key, entries[key]) for key, each in summaries.items()}, draft)


def _summary(product: Product, chat: Chat) -> Summary:
    summary = ConversationCopy(product, chat.id).summary
    uri = summary.folder_uri or (project_to_uri(chat.project) if chat.project else "")
    return replace(summary, title=chat.title, folder_uri=uri, updated=chat.updated)


def _mode(saved: StepFacts, live: StepFacts) -> Mode:
    return Mode.between(Outline.of(saved.tally.ids), Outline.of(live.tally.ids))


def _is_needed(
    saved: ConversationCopy, path: str, live: ConversationCopy, target: str, overwrite: bool
) -> bool:
    """Say whether the saved file at `path` should be written to `target`."""
    if target not in live.tree.files:
        was_converted = path == saved.encrypted and live.database is not None
        return not was_converted
    file, current = saved.tree.files[path], live.tree.files[target]
    if file.version == current.version:
        return False
    earlier, now = saved.sources.get(path), live.sources.get(target)
    if earlier and now and _mode(earlier.facts, now.facts) is Mode.REPLACE:
        return True
    if saved.database and path == saved.database.path:
        return overwrite
    if is_prefix(live.tree, target, saved.tree, path):
        return current.size < file.size
    return overwrite or (path == saved.encrypted and live.is_blank and not saved.is_blank)
