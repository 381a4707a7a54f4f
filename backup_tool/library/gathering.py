"""Gathers every chat on disk or in a snapshot, each in its best version, and says why it is there."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from backup_tool.engine.history.compare import fate_of, has_more
from backup_tool.engine.history.diff import find_lost
from backup_tool.engine.history.history import History
from backup_tool.engine.history.versions import SavedChat
from backup_tool.engine.views.inventory import Inventory
from backup_tool.library.entry import Entry, without_copies
from backup_tool.model.chat import ChatKey
from backup_tool.repo.manifest import Manifest

_Copies = dict[ChatKey, list[SavedChat]]
_OnRewind = Callable[[SavedChat], object]


def gather(history: History, now: Inventory, tools: set[str]) -> Iterator[Entry]:
    """Yield each chat once, and further versions of those that are partly lost, rewound or elsewhere."""
    rewound: list[SavedChat] = []
    copies = history.good_copies(history.manifests, tools, on_rewind=rewound.append)
    for *_, newest in copies.values():
        if (fate := fate_of(newest.chat, now)) and fate.kind == "rewound":
            rewound.append(newest)
    found: dict[ChatKey, Entry] = {}
    own = list(_own_chats(history, now, copies, tools))
    elsewhere = list(_chats_of_other_hosts(history, tools, rewound.append))
    for entry in (*own, *elsewhere):
        found.setdefault(entry.chat.key, entry)
    for entry in without_copies(found.values()):
        yield entry
        if entry.snapshot and entry.chat.key in now.chats:
            yield Entry(now.chats[entry.chat.key], None, entry.loss, "remainder")
    yield from (Entry(old.chat, old.snapshot, None, "rewound") for old in rewound if old.chat.key in found)
    for entry in without_copies(elsewhere):
        main = found[entry.chat.key].chat
        if entry.chat.outline.digest != main.outline.digest and has_more(entry.chat, than=main):
            yield replace(entry, standing="variant")


def _own_chats(history: History, now: Inventory, copies: _Copies, tools: set[str]) -> Iterator[Entry]:
    """Yield the chats on disk and the lost ones, and then all of them again with the dismissed ones."""
    for entry in _best_versions(now, copies):
        loss = None if history.is_guest else entry.loss
        yield Entry(entry.chat, entry.snapshot, loss, "away" if entry.snapshot and not loss else "listed")
    if history.manifests and history.dismissals.through(history.manifests[-1].host.id):
        for entry in _best_versions(now, _unforgotten(history, history.manifests, tools)):
            yield replace(entry, loss=None if history.is_guest else entry.loss, standing="dismissed")


def _chats_of_other_hosts(history: History, tools: set[str], on_rewind: _OnRewind) -> Iterator[Entry]:
    """Yield each other host's chats as of its last snapshot, the most recent host first."""
    imports_first = sorted(history.in_order_of_time(), key=lambda manifest: not manifest.is_imported)
    latest = {manifest.host.id: manifest for manifest in imports_first}
    for last in sorted(latest.values(), key=lambda manifest: -manifest.created):
        if last in history.manifests:
            continue
        inventory, forgotten = history.inventory(last, tools), history.dismissals.forgotten_in(last)
        for entry in _best_versions(inventory, _unforgotten(history, history.up_to(last), tools, on_rewind)):
            if entry.chat.key not in forgotten:
                yield replace(entry, loss=None, standing="elsewhere")


def _best_versions(now: Inventory, copies: _Copies) -> list[Entry]:
    """Return the chats in an inventory and the ones that it has lost, each in its best version."""
    found = {key: Entry(chat, now.manifest) for key, chat in now.chats.items()}
    for key, (*_, last) in copies.items():
        if not now.can_judge(last.chat):  # its drive is unplugged, but the snapshot can be read
            found[key] = Entry(last.chat, last.snapshot)
    for lost in find_lost(copies, now):
        here, kind = now.chats.get(lost.chat.key), lost.verdict.kind
        if here and kind == "unlisted":
            found[here.key] = Entry(here, now.manifest, kind)
        else:
            as_saved = replace(lost.chat, listed=here.listed if here else False)
            found[as_saved.key] = Entry(as_saved, lost.snapshot, kind)
    return without_copies(found.values())


def _unforgotten(
    history: History, manifests: list[Manifest], tools: set[str], on_rewind: _OnRewind = lambda _: None
) -> _Copies:
    """Return the saved versions of each chat, dismissed or not, except the forgotten ones."""
    forgotten = {manifest.id: history.dismissals.forgotten_in(manifest) for manifest in manifests}

    def note_rewind(old: SavedChat) -> None:
        if old.chat.key not in forgotten[old.snapshot.id]:
            on_rewind(old)

    return {
        key: kept
        for key, versions in history.good_copies(
            manifests, tools, dismissed=True, on_rewind=note_rewind
        ).items()
        if (kept := [version for version in versions if key not in forgotten[version.snapshot.id]])
    }
