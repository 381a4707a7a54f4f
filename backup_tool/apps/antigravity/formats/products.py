"""The `antigravity*` folders. Each belongs to one product, which has its own chats and lists."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property

from backup_tool.apps.antigravity.formats import lists
from backup_tool.apps.antigravity.formats.lists import SummaryFile, SummaryList, SummaryTable
from backup_tool.apps.antigravity.layout import CLI_FILE, HISTORY, HUB_FILE, SUMMARIES
from backup_tool.errors import Unreadable
from backup_tool.model.view import Tree, View
from backup_tool.system import jsonl
from backup_tool.toolkit.fields import text_at
from backup_tool.toolkit.vscode import GLOBAL_DATABASE

_DESKTOP, _IDE, _CLI = "antigravity", "antigravity-ide", "antigravity-cli"
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{32}")
_CHAT_FILE = re.compile(r"[^/]+/(?:conversations|brain|annotations)/([^/.]+)(?:/.+|\.\w+)", re.DOTALL)


class Product:
    """One product's folder, and its lists of chats.

    `antigravity` belongs to the desktop app and the 1.x IDE, and `antigravity-ide` to the later IDE. Any
    other folder is taken for the CLI's. A deleted list is no loss while another of its rank remains, or if
    the product is the CLI, which needs none.
    """

    def __init__(self, tree: Tree, folder: str, editors: Sequence[Tree]) -> None:
        self.tree, self.folder = tree, folder
        self.key = f"{tree.root.key}/{folder}"
        hub, cli = SummaryFile(tree, f"{folder}/{HUB_FILE}"), SummaryFile(tree, f"{folder}/{CLI_FILE}")
        table = SummaryTable(tree, f"{folder}/{SUMMARIES}")
        editor: list[SummaryList] = [lists.EditorSummaryList(each, GLOBAL_DATABASE) for each in editors]
        self.ranks: list[list[SummaryList]] = [[table], [cli, hub]]
        """Its lists in groups. It reads the first group in which one exists; upgrades left the others."""
        if folder == _DESKTOP:
            self.ranks = [[hub, table], editor]
        elif folder == _IDE:
            self.ranks = [editor, [hub, table]]
        self.all_lists = [chat_list for rank in self.ranks for chat_list in rank]

    @cached_property
    def files(self) -> dict[str, list[str]]:
        """The paths of each chat's files, by its id."""
        found = defaultdict(list)
        for match in filter(None, map(_CHAT_FILE.fullmatch, self.tree.under(self.folder))):
            found[match[1].lower()].append(match[0])
        return dict(found)

    @cached_property
    def chat_ids(self) -> set[str]:
        named = (chat_id for chat_list in self.lists_in_use for chat_id in chat_list.summaries)
        return set(filter(_UUID.fullmatch, (*self.files, *named)))

    @cached_property
    def lists_in_use(self) -> list[SummaryList]:
        for rank in self.ranks:
            if existing := [chat_list for chat_list in rank if chat_list.exists]:
                return existing
        return []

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
        """Say whether the product lists a chat, or return None if that cannot be told."""
        if not self.lists_in_use:  # the editors never look for chats that are not in a list
            return self.folder not in (_DESKTOP, _IDE)
        return all_agree(chat_list.shows(chat_id) for chat_list in self.lists_in_use)

    def lists_naming(self, chat_id: str) -> list[SummaryList]:
        return [chat_list for chat_list in self.all_lists if chat_id in chat_list.summaries]

    def conversation_paths(self, chat_id: str) -> list[str]:
        """Return the files that the app resumes from: the database first, then the encrypted file."""
        paths = (path for path in self.files.get(chat_id, ()) if path.lower().endswith((".db", ".pb")))
        return sorted(path for path in paths if path.startswith(f"{self.folder}/conversations/"))


def all_agree(answers: Iterable[bool | None]) -> bool | None:
    """Work like `all`, where None means that the answer is not known."""
    given = set(answers)
    if False in given:
        return False
    return None if None in given else True


def find_products(view: View) -> list[Product]:
    """Return every product, also the usual three where their folders are gone."""
    # An editor's tree follows the `.gemini` folder of its home, and its role names its product.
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
