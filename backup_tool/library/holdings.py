"""Every chat on the disk or in the repository, cached until a `stat` or a snapshot says otherwise."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from xxhash import xxh3_128_hexdigest

from backup_tool.engine.context import with_companions
from backup_tool.engine.history import dismissals
from backup_tool.engine.history.compare import fate_of
from backup_tool.engine.history.history import History, Version
from backup_tool.engine.history.listing import ListedChat, chats_now
from backup_tool.engine.history.survey import Survey
from backup_tool.engine.views.catalogue import chat_from_record, chat_to_record
from backup_tool.engine.views.inventory import Echoes, Inventory
from backup_tool.engine.views.live import LiveTree, scan
from backup_tool.errors import RepositoryDamaged
from backup_tool.library.entry import Entry, Standing
from backup_tool.library.shelf import Shelf
from backup_tool.model.app import App
from backup_tool.model.chat import Chat, ChatKey, Outline, OutlineRef
from backup_tool.model.view import View
from backup_tool.progress import Advance, Progress
from backup_tool.repo.manifest import Manifest
from backup_tool.repo.repository import Repository
from backup_tool.system import jsontext


class Holdings:
    def __init__(self, history: History, repository: Repository | None, shelf: Shelf) -> None:
        self._context, self._repository, self._shelf = history.context, repository, shelf
        self._manifests = {manifest.id: manifest for manifest in history.in_order_of_time()}
        self._snapshots = _digest([sorted(self._manifests), history.withheld.name])
        self._dismissals = repository.document_names(dismissals.FOLDER) if repository else []
        self._families: dict[str, list[Entry]] = {}
        self.live_views: dict[str, View] = {}

    def of(self, apps: Sequence[App]) -> list[Entry]:
        """A family, which is an app with its companions, is read as one."""
        families = {" ".join(a.name for a in kin): kin for kin in (with_companions([app]) for app in apps)}
        for name in (name for name in families if name not in self._families):
            self._families[name] = self._current(name, families[name])
        return list({entry.name: entry for name in families for entry in self._families[name]}.values())

    def _current(self, family: str, apps: Sequence[App]) -> list[Entry]:
        views = {app.name: scan(self._context, app, {}) for app in apps}
        self.live_views.update(views)
        trees = [tree for view in views.values() for tree in view]
        state = self._state(trees)
        if (cached := self._load(f"held by {family}", state)) is not None:
            return cached
        listener = _Listener(self._context.progress)
        history = History(replace(self._context, progress=listener), self._repository)
        # After a new snapshot, its own catalogue is the better one to go by.
        seen = self._load(f"seen in {family}", self._snapshots) or ()
        survey = Survey(history, apps, seen=[entry.chat for entry in seen])
        self.live_views.update(survey.trees)
        entries = list(_gather(history, survey.inventory, {app.name for app in apps}))
        # Trouble may pass without any file changing, and must be reported for as long as it lasts.
        is_final = not listener.heard and all(file.settled for tree in trees for file in tree.files.values())
        self._save(f"held by {family}", state if is_final else "", entries)
        self._save(f"seen in {family}", self._snapshots, map(Entry, survey.inventory.chats.values()))
        return entries

    def _state(self, trees: Sequence[LiveTree]) -> str:
        files = [
            (
                tree.root.key,
                tree.state,
                tree.app.reader.version,
                tree.unread,
                {path: file.stamp for path, file in tree.files.items()},
            )
            for tree in trees
        ]
        return _digest([files, self._snapshots, self._dismissals, self._context.config.exclude])

    def _save(self, kind: str, version: str, entries: Iterable[Entry]) -> None:
        """As a line of JSON, and after it the outlines."""
        rows, outlines = [], bytearray()
        for entry in entries:
            record, start = chat_to_record(entry.chat, entry.chat.outline.digest), len(outlines)
            outlines += _outline_of(entry.chat)
            snapshot = entry.snapshot and entry.snapshot.id
            rows.append((record, start, len(outlines), snapshot, entry.loss, entry.standing))
        self._shelf.put(kind, [("", version, jsontext.dumps(rows) + b"\n" + outlines)])

    def _load(self, kind: str, version: str) -> list[Entry] | None:
        if (value := self._shelf.get(kind, {"": version}).get("")) is None:
            return None
        line, _, outlines = value.partition(b"\n")
        return [
            Entry(_chat(record, outlines[start:end]), self._manifests.get(snapshot), loss, standing)
            for record, start, end, snapshot, loss, standing in jsontext.loads(line)
        ]


class _Listener(Progress):
    def __init__(self, progress: Progress) -> None:
        self._progress, self.heard = progress, False

    @contextmanager
    def stage(self, title: str, total_bytes: int | None = None) -> Iterator[Advance]:
        with self._progress.stage(title, total_bytes) as advance:
            yield advance

    def notice(self, text: str) -> None:
        self.heard = True
        self._progress.notice(text)


def _gather(history: History, now: Inventory, tools: set[str]) -> Iterator[Entry]:
    """Each chat once, except that a chat which is partly lost or was rewound has further versions."""
    found: dict[ChatKey, Entry] = {}

    def add(chats: dict[ChatKey, ListedChat], standing: Standing) -> None:
        for key, listed in chats.items():
            loss = None if history.is_guest or standing == "elsewhere" else listed.loss
            is_away = standing == "listed" and listed.snapshot and not loss
            found.setdefault(key, Entry(listed.chat, listed.snapshot, loss, "away" if is_away else standing))

    rewound: list[Version] = []
    copies = history.good_copies(history.manifests, tools, on_rewind=rewound.append)
    for *_, newest in copies.values():
        if (fate := fate_of(newest.chat, now)) and fate.kind == "rewound":
            rewound.append(newest)
    add(chats_now(now, copies), "listed")
    if history.manifests and history.dismissals.through(history.manifests[-1].host.id):
        add(chats_now(now, _unforgotten(history, history.manifests, tools)), "dismissed")
    imports_first = sorted(history.in_order_of_time(), key=lambda manifest: not manifest.is_imported)
    latest = {manifest.host.id: manifest for manifest in imports_first}
    for last in sorted(latest.values(), key=lambda manifest: -manifest.created):
        if last not in history.manifests:
            chats = chats_now(
                history.inventory(last, tools), _unforgotten(history, history.up_to(last), tools)
            )
            forgotten = history.dismissals.forgotten_in(last)
            add({key: listed for key, listed in chats.items() if key not in forgotten}, "elsewhere")
    echoes = Echoes(entry.chat for entry in found.values())
    for key, entry in found.items():
        if entry.chat not in echoes:
            yield entry
            if entry.snapshot and key in now.chats:
                yield Entry(now.chats[key], None, entry.loss, "remainder")
    yield from (Entry(old.chat, old.manifest, None, "rewound") for old in rewound if old.chat.key in found)


def _unforgotten(
    history: History, manifests: list[Manifest], tools: set[str]
) -> dict[ChatKey, list[Version]]:
    forgotten = {manifest.id: history.dismissals.forgotten_in(manifest) for manifest in manifests}
    return {
        key: kept
        for key, versions in history.good_copies(manifests, tools, dismissed=True).items()
        if (kept := [version for version in versions if key not in forgotten[version.manifest.id]])
    }


def _outline_of(chat: Chat) -> bytes:
    with suppress(RepositoryDamaged):  # its messages may still be readable
        return chat.outline.packed()
    return Outline().pack()


def _chat(record: jsontext.Json, outline: bytes) -> Chat:
    return chat_from_record(record, OutlineRef(record["outline"], lambda: outline))


def _digest(value: object) -> str:
    return xxh3_128_hexdigest(jsontext.dumps(value))
