"""Cursor's command-line agent. Each chat is a folder with its own database, and there is no list."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from backup_tool.apps.cursor.agent_store import AgentStore
from backup_tool.apps.cursor.blob_graph import is_intact
from backup_tool.errors import Unreadable
from backup_tool.model.app import (
    App,
    ChatReader,
    Program,
    Reading,
    References,
    Relinker,
    each_snapshot,
)
from backup_tool.model.chat import Chat, Message, OutlineRef, as_title
from backup_tool.model.draft import Draft, Mode, Wanted
from backup_tool.model.mover import Mover, with_folder
from backup_tool.model.stores import (
    AllowList,
    ChatFolder,
    Database,
    Files,
    OwnFolder,
    credentials,
    of_other_apps,
)
from backup_tool.model.view import Tree, View, tree_of
from backup_tool.sqlite.rows import Table, Text
from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json
from backup_tool.system.machine import Machine
from backup_tool.system.processes import Process
from backup_tool.system.times import parse_instant
from backup_tool.toolkit.cells import bytes_in
from backup_tool.toolkit.fields import text_at
from backup_tool.toolkit.vscode import hashed

_STORE = "store.db"
_FOLDERS = ("chats/*/*", "acp-sessions/*")
_UNNAMED = "New Agent"
_INSTALLED = re.compile(r"(?:^|[/\\])cursor-agent[/\\]versions[/\\]", re.IGNORECASE)


_ALLOW_LIST = AllowList(
    *(Database(f"{folder}/{_STORE}", known_tables=("blobs", "meta")) for folder in _FOLDERS),
    *(Files(f"{folder}/{{meta,prompt_history}}.json") for folder in _FOLDERS),
    *credentials("cli-config.json"),
    *of_other_apps("User"),  # on a disk that ignores case, `.config/cursor` is the editor's folder too
    ChatFolder("chats/**"),
    ChatFolder("acp-sessions/**"),
    OwnFolder("**"),
)


def _roots(machine: Machine) -> Iterable[tuple[str, Path]]:
    xdg = machine.variable("XDG_CONFIG_HOME")
    overrides = (machine.variable("CURSOR_CONFIG_DIR"), xdg and xdg / "cursor")
    folders = (*overrides, machine.home / ".cursor", machine.home / ".config/cursor")
    return [("config", folder) for folder in folders if folder]


def _is_own(process: Process) -> bool:
    launched_as = process.names & {"cursor-agent", "cursor-agent.exe"}
    return bool(launched_as) or any(map(_INSTALLED.search, (process.exe, *process.args)))


def _resume_command(chat: Chat) -> Sequence[str]:
    return ("cursor-agent", "--resume", chat.id) if chat.store.path.startswith("chats/") else ()


def _plan_restore(saved: View, wanted: Sequence[Wanted], draft: Draft) -> None:
    for want in wanted:
        tree, path, chat_id = tree_of(saved, want.saved.store), want.saved.store.path, want.saved.id
        live = tree_of(draft.live, want.live.store) if want.live else None
        if want.mode is Mode.DIVERGED:
            draft.conflict(chat_id)
            continue
        if want.live and live and want.mode is Mode.FILL:
            _fill_blobs(tree, path, live, want.live.store.path, chat_id, draft)
        elif want.live and live:
            draft.put(live, want.live.store.path, tree.files[path], chat_id)
        if want.live is None or want.live.store.path == path:
            for other in sorted(tree.under(_folder(path)), key=lambda name: name == path):
                draft.bring_back(tree, other, chat_id, replace=want.mode.replaces)


def _plan_relink(chats: Sequence[Chat], mover: Mover) -> None:
    by_bucket = {hashed(old): new for old, new in mover.relocation.pairs}
    recorded = {
        (tree, _folder(path).rpartition("/")[2]): text_at(tree.json_object(path), "cwd")
        for tree in mover.draft.live
        for path in tree.under("chats")
        if path.endswith("/meta.json")
    }
    for chat in chats:
        tree, old = tree_of(mover.draft.live, chat.store), _folder(chat.store.path)
        top, bucket, *_ = old.split("/")
        # An older chat does not record its project, so only the name of its bucket can tell.
        if project := mover.relocation.project(chat.project) or (not chat.project and by_bucket.get(bucket)):
            new = f"chats/{hashed(project)}/{chat.id}" if top == "chats" else old
            _move(tree, old, new, chat.id, mover)
        elif top == "chats":  # an interrupted run may have left some of its files behind
            project = chat.project or recorded.get((tree, chat.id), "")
            if earlier := mover.relocation.origin(project):
                old, new = (f"chats/{hashed(each)}/{chat.id}" for each in (earlier, project))
                _move(tree, old, new, chat.id, mover)


class _Reader(ChatReader):
    records_rewinds = False

    def chats(self, view: View, reading: Reading) -> Iterator[Chat]:
        for tree in view:
            for path in tree.files:
                if isinstance(rule := _ALLOW_LIST.rule_for(path), Database) and not rule.is_unknown:
                    with suppress(Unreadable):
                        if chat := self._read(tree, path, reading):
                            yield chat

    def messages(self, view: View, chat: Chat) -> Iterator[Message]:
        with _open_store(tree_of(view, chat.store), chat.store.path) as (store, _):
            yield from store.messages()

    def _read(self, tree: Tree, path: str, reading: Reading) -> Chat | None:
        folder, store = _folder(path), tree.store(path)
        chat_id = folder.rpartition("/")[2]
        fingerprint = " ".join(tree.files[name].mark for name in tree.under(folder))
        if (known := reading.known.get(chat_id)) and (known.store, known.fingerprint) == (store, fingerprint):
            return known
        with _open_store(tree, path) as (blobs, meta):
            if not blobs.root_id and not blobs.blob_ids:
                return None
            tally, outline, damage = blobs.examine()
            has_unread = blobs.has_unread_content(tally)
        facts = tree.json_object(f"{folder}/meta.json")
        names = (as_title(facts.get("title")), as_title(meta.get("name")))
        return Chat(
            tool=tree.root.tool,
            id=chat_id,
            store=store,
            outline=OutlineRef.to(outline),
            title=next(
                (name for name in names if name not in ("", _UNNAMED)), tally.first_prompt or names[1]
            ),
            project=text_at(facts, "cwd") or None,
            created=parse_instant(meta.get("createdAt") or facts.get("createdAtMs")),
            updated=parse_instant(facts.get("updatedAtMs")) or tree.files[path].modified_ns // 1_000_000,
            prompts=tally.prompts,
            messages=len(tally.ids),
            place=f"{store.root}/{folder}",
            damage=damage,
            has_unread_content=has_unread or bool(blobs.blob_ids and not tally.ids and not blobs.root_id),
            fingerprint=fingerprint,
        )


def _folder(path: str) -> str:
    return path.rpartition("/")[0]


def _move(tree: Tree, old: str, new: str, owner: str, mover: Mover) -> None:
    facts = {f"{old}/meta.json": mover.document(tree, f"{old}/meta.json", "cwd")}
    mover.move(tree, with_folder(tree.under(old), old, new), owner, facts)


@contextmanager
def _open_store(tree: Tree, path: str) -> Iterator[tuple[AgentStore, Json]]:
    with tree.database(path) as connection:
        blobs = Table(connection, "blobs")

        def fetch(blob_id: str) -> bytes | None:
            data = (blobs.get({"id": Text.of(blob_id)}) or {}).get("data")
            return bytes(data) if isinstance(data, bytes) else None

        raw = (Table(connection, "meta").get({"key": Text(b"0")}) or {}).get("value")
        text = bytes(raw) if isinstance(raw, bytes) else b""
        with suppress(ValueError):  # it is usually hex, and sometimes plain JSON
            text = bytes.fromhex(text.decode())
        meta = jsontext.parse_object(text) or {}
        query = "SELECT CAST(id AS BLOB) FROM blobs WHERE id NOT NULL AND typeof(data) != 'null'"
        ids = {str(Text(blob_id)) for (blob_id,) in connection.execute(query)} if blobs.columns else set()
        yield AgentStore(text_at(meta, "latestRootBlobId"), fetch, ids), meta


def _fill_blobs(saved: Tree, path: str, live: Tree, live_path: str, chat_id: str, draft: Draft) -> None:
    with _open_store(live, live_path) as (present, _), saved.database(path) as connection:
        for row in Table(connection, "blobs").select():
            data = present.fetch(blob_id := str(row["id"]))
            if data is None or (is_intact(blob_id, bytes_in(row, "data")) and not is_intact(blob_id, data)):
                draft.database(live, live_path).edits.copy(
                    "blobs", {"id": row["id"]}, row, saved.files[path], chat_id
                )


CURSOR_CLI = App(
    name="cursor-cli",
    title="Cursor CLI",
    roots=_roots,
    allow_list=_ALLOW_LIST,
    reader=_Reader(),
    plan_restore=each_snapshot(_plan_restore),
    program=Program(
        is_own=_is_own,
        how_to_close=lambda _processes: "Leave every `cursor-agent` session",
        resume_command=_resume_command,
    ),
    relinker=Relinker(_plan_relink),
    references=References(companions=("cursor",)),
)
