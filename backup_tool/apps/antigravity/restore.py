"""Plans the return of Antigravity's chats: each product's copy by itself, and the lists last of all."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from backup_tool.apps.antigravity.conversation import Conversation
from backup_tool.apps.antigravity.indexes import Index
from backup_tool.apps.antigravity.products import PROJECTS, Product, find_products
from backup_tool.apps.antigravity.steps import Transcript, cut_steps
from backup_tool.model.chat import Store
from backup_tool.model.draft import Draft, Mode, Wanted
from backup_tool.model.view import View, is_prefix
from backup_tool.toolkit.table_target import healthy_image, plan_rebuild, unknown_layout

_ONLY_AN_ENTRY = "the snapshot has only its list entry, which can break Antigravity's chat panel on its own"


def plan_restores(batches: Iterable[tuple[View, Sequence[Wanted]]], draft: Draft) -> None:
    planner = _Planner(draft)
    for saved, wanted in batches:
        products = find_products(saved)
        for want in wanted:
            planner.plan_chat(want, [product for product in products if want.saved.id in product.files])
    planner.plan_lists()


class _Planner:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._live = {product.key: product for product in find_products(draft.live)}
        self._entries: defaultdict[Index, dict[str, Index]] = defaultdict(dict)
        """For each list on disk, the saved list from which each chat's entry comes."""
        self._relisted: set[str] = set()

    def plan_chat(self, want: Wanted, products: list[Product]) -> None:
        chat_id, overwrite = want.saved.id, want.mode is Mode.OVERWRITE
        copies = [Conversation(product, chat_id) for product in products]
        if not copies and want.live is None:
            self._draft.verdicts[chat_id] = ("unavailable", _ONLY_AN_ENTRY)
        for saved, live in self._paired([copy for copy in copies if copy.resumed_from] or copies):
            if live.findings.is_foreign and not saved.findings.is_foreign:
                raise unknown_layout(live.tree, live.resumed_from[0], "no table of steps")
            if not overwrite and self._refill(saved, live):
                continue  # whatever else is lost follows in the next round
            if _has_diverged(saved, live) and not overwrite:
                self._draft.conflict(chat_id)
                continue
            written = self._plan_files(saved, live, overwrite)
            if saved.resumed_from and (live.resumed_from or written):
                self._plan_project(saved, live)
                self._plan_entries(saved, live, is_replaced=bool(written & set(live.resumed_from)))

    def plan_lists(self) -> None:
        """A list that is one value can be written only once, whichever snapshots its entries come from."""
        for chat_id in self._relisted - self._draft.owners() - self._draft.verdicts.keys():
            self._draft.verdicts[chat_id] = ("relist", "")
        for index, sources in self._entries.items():
            index.plan_entries(sources, self._draft)

    def _paired(self, copies: list[Conversation]) -> Iterator[tuple[Conversation, Conversation]]:
        """Each saved copy with its place on disk: its own product, unless it has been moved to another."""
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
            yield saved, Conversation(self._live[key], saved.id)

    def _refill(self, saved: Conversation, live: Conversation) -> bool:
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
        for log in (transcript for transcript in saved.transcripts if transcript is not saved.database):
            target = live.product.folder + log.path.removeprefix(saved.product.folder)
            is_planned |= self._draft.refill_lines(live.tree, target, saved.tree, log.path, saved.id)
        return is_planned

    def _plan_files(self, saved: Conversation, live: Conversation, overwrite: bool) -> set[str]:
        """Returns the conversation files that are written. They go last, as they make it a chat."""
        written = set()
        for path in sorted(saved.paths, key=saved.resumed_from.__contains__):
            target = live.product.folder + path.removeprefix(saved.product.folder)
            if target in live.tree.corrupt:
                if plan_rebuild(live.tree, target, healthy_image(saved.tree, path), self._draft):
                    self._draft.verdicts[saved.id] = ("restore", "its database is rebuilt")
            elif _is_needed(saved, path, live, target, overwrite):
                self._draft.put(live.tree, target, saved.tree.files[path], saved.id)
                if path in saved.resumed_from and live.tree.knows(target):
                    written.add(target)
        return written

    def _plan_project(self, saved: Conversation, live: Conversation) -> None:
        path = f"{PROJECTS}/{saved.summary.project_id}.json"
        if path in saved.tree.files and path not in live.tree.files:
            self._draft.put(live.tree, path, saved.tree.files[path], saved.id)

    def _plan_entries(self, saved: Conversation, live: Conversation, *, is_replaced: bool) -> None:
        chat_id = saved.id
        sources = {index.store: index for index in saved.product.candidates if chat_id in index.summaries}
        for index in _lists_to_write(live.product, set(sources), self._draft) if sources else ():
            is_shown, twin = index.shows(chat_id), sources.get(index.store)
            where = index.tree.root.path / index.path
            source = next((s for s in (twin, *sources.values()) if s and index.accepts(s, chat_id)), None)
            index.require_known()
            if index.path in index.tree.corrupt:
                image = healthy_image(twin.tree, twin.path) if twin else None
                if plan_rebuild(index.tree, index.path, image, self._draft):
                    self._relisted.add(chat_id)
            elif is_shown and not (is_replaced and twin):
                continue
            elif is_shown is None:
                self._draft.note(f"{where} is excluded or cannot be read, so no chat is added to that list.")
            elif source is None:
                self._draft.note(
                    f"The snapshot has no entry that fits {where}, so that list lacks some chats."
                )
            else:
                self._entries[index][chat_id] = source
                self._relisted.add(chat_id)


def _lists_to_write(product: Product, had_it: set[Store], draft: Draft) -> list[Index]:
    """Those that the product goes by, and any other that had the chat.

    A list is created only if the product has none as good: it would hide every chat that it lacks.
    """
    earlier = [index for index in product.candidates if index.store in had_it]
    best = next((rank for rank in product.ranks if any(i.exists or i in earlier for i in rank)), [])
    if any(index.exists and not draft.is_unfinished(index.tree, index.path) for index in best):
        return [index for index in dict.fromkeys((*best, *earlier)) if index.exists]
    return earlier


def _has_diverged(saved: Conversation, live: Conversation) -> bool:
    then, now = set(saved.tally.ids), set(live.tally.ids)
    return bool(live.resumed_from and then - now and now - then)


def _is_needed(saved: Conversation, path: str, live: Conversation, target: str, overwrite: bool) -> bool:
    if path == saved.encrypted and live.database and target not in live.tree.files:
        return False  # the app has converted it
    if target not in live.tree.files:
        return True
    file, current = saved.tree.files[path], live.tree.files[target]
    if file.version == current.version:
        return False
    then, now = _transcript_at(saved, path), _transcript_at(live, target)
    if then and now and now.ids < then.ids:
        return True
    if saved.database and path == saved.database.path:
        return overwrite
    if is_prefix(live.tree, target, saved.tree, path):
        return current.size < file.size
    return overwrite or (path == saved.encrypted and live.is_blank and not saved.is_blank)


def _transcript_at(copy: Conversation, path: str) -> Transcript | None:
    return next((transcript for transcript in copy.transcripts if transcript.path == path), None)
