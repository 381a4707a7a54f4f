"""The `antigravity*` folders. Each belongs to one product, which has its own chats and lists."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property

from backup_tool.apps.antigravity.indexes import EditorIndex, FileIndex, Index, TableIndex
from backup_tool.errors import Unreadable
from backup_tool.model.view import Tree, View
from backup_tool.toolkit import jsonl, vscode
from backup_tool.toolkit.fields import text_at

DATA_ROLE = "data"
HUB_FILE, CLI_FILE, SUMMARIES = (
    "agyhub_summaries_proto.pb",
    "jetbox_summaries_proto.pb",
    "conversation_summaries.db",
)
HISTORY, PROJECTS = "history.jsonl", "config/projects"

_DESKTOP, _IDE, _CLI = "antigravity", "antigravity-ide", "antigravity-cli"
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{32}")
_CHAT_FILE = re.compile(r"[^/]+/(?:conversations|brain|annotations)/([^/.]+)(?:/.+|\.\w+)", re.DOTALL)


class Product:
    def __init__(self, tree: Tree, folder: str, editors: Sequence[Tree]) -> None:
        self.tree, self.folder = tree, folder
        self.key = f"{tree.root.key}/{folder}"
        hub, cli = FileIndex(tree, f"{folder}/{HUB_FILE}"), FileIndex(tree, f"{folder}/{CLI_FILE}")
        table = TableIndex(tree, f"{folder}/{SUMMARIES}")
        editor: list[Index] = [EditorIndex(each, vscode.GLOBAL_DATABASE) for each in editors]
        self.ranks: list[list[Index]] = [[table], [cli, hub]]
        """Its lists. It goes by the first rank in which one exists; the later ones are left from upgrades."""
        if folder == _DESKTOP:
            self.ranks = [[hub, table], editor]
        elif folder == _IDE:
            self.ranks = [editor, [hub, table]]
        self.candidates = [index for rank in self.ranks for index in rank]

    @cached_property
    def files(self) -> dict[str, list[str]]:
        """The paths of each chat's files, by its id."""
        found = defaultdict(list)
        for match in filter(None, map(_CHAT_FILE.fullmatch, self.tree.under(self.folder))):
            found[match[1].lower()].append(match[0])
        return dict(found)

    @cached_property
    def chat_ids(self) -> set[str]:
        named = (chat_id for index in self.in_use for chat_id in index.summaries)
        return set(filter(_UUID.fullmatch, (*self.files, *named)))

    @cached_property
    def in_use(self) -> list[Index]:
        return next(filter(None, ([index for index in rank if index.exists] for rank in self.ranks)), [])

    @cached_property
    def workspaces(self) -> dict[str, str]:
        """The folder in which the CLI ran each chat."""
        path = f"{self.folder}/{HISTORY}"
        if path in self.tree.files:
            with suppress(Unreadable), self.tree.open(path) as stream:
                lines = jsonl.Records(stream)
                return {text_at(line, "conversationId").lower(): text_at(line, "workspace") for line in lines}
        return {}

    def shows(self, chat_id: str) -> bool | None:
        if not self.in_use:  # the editors never look for chats that are not in a list
            return self.folder not in (_DESKTOP, _IDE)
        return all_agree(index.shows(chat_id) for index in self.in_use)

    def conversation_paths(self, chat_id: str) -> list[str]:
        """What the app resumes from: the database first, then the encrypted file."""
        paths = (path for path in self.files.get(chat_id, ()) if path.lower().endswith((".db", ".pb")))
        return sorted(path for path in paths if path.startswith(f"{self.folder}/conversations/"))


def all_agree(answers: Iterable[bool | None]) -> bool | None:
    """Like `all`, where None means that the answer is not known."""
    given = set(answers)
    return False if False in given else None if None in given else True


def find_products(view: View) -> list[Product]:
    """An editor's tree follows the `.gemini` folder of its home, and its role names its product."""
    homes: list[tuple[Tree, list[Tree]]] = []
    for tree in view:
        if tree.root.role not in (_DESKTOP, _IDE):
            homes.append((tree, []))
        elif homes:
            homes[-1][1].append(tree)
    return [
        Product(tree, folder, [editor for editor in editors if editor.root.role == folder])
        for tree, editors in homes
        for folder in _folders(tree)
    ]


def _folders(tree: Tree) -> list[str]:
    present = {path.partition("/")[0] for path in tree.files if path.startswith(_DESKTOP)}
    return list(dict.fromkeys((_DESKTOP, _IDE, _CLI, *sorted(present))))
