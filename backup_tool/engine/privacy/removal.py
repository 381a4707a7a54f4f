"""Takes chats out of an app's stores, whether those are on disk or in a snapshot.

It knows no app. A file or a row goes if it names one of the chats, if it is in a folder of a project that
goes, or if the app says that only those chats use it. What many chats share is edited entry by entry.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate
from typing import BinaryIO

from backup_tool.engine.privacy import checkpoints
from backup_tool.engine.privacy.owners import Owners, Whose, digest
from backup_tool.engine.privacy.projects import Projects, folder_names_for, needed_by_others, with_subagents
from backup_tool.engine.privacy.shared_files import SharedFile
from backup_tool.engine.privacy.shared_rows import SharedRows
from backup_tool.engine.privacy.spool import spooled
from backup_tool.engine.privacy.uses import Uses
from backup_tool.errors import Unreadable
from backup_tool.model.app import App
from backup_tool.model.chat import Chat, Store
from backup_tool.model.places import uri_to_project
from backup_tool.model.store_names import database_beside
from backup_tool.model.stores import Database
from backup_tool.model.view import Tree, View
from backup_tool.sqlite.later_rows import SUFFIX
from backup_tool.system import jsontext
from backup_tool.toolkit.fields import text_at
from backup_tool.toolkit.prompt_history import HISTORY

_PASTED = re.compile(rb'"contentHash"\s*:\s*"(\w+)"')
_WORKING_FOLDER = re.compile(rb'"cwd"\s*:\s*"([^"]+)"')
_HEAD = 1 << 20
_NOTES = re.compile(r"(?:^|/)(?:agent-)?memor(?:y|ies)/.*\.md$")


class Removal:
    """Decides which of a view's files and rows go with some chats.

    `chats` are all that the view holds, and `ids` are those that go, with their subagents. An id need not
    be among `chats`: a prompt history outlives a chat, and another app's chat can leave a copy here.
    `projects` go whole, with their memory and logs, but for the chats that have `moved_out` of them since.
    Without `may_read` the app's reader is not used. `companions` are the chats of the apps that write into
    this one's project folders too.
    """

    def __init__(
        self,
        app: App,
        view: View,
        chats: Sequence[Chat],
        ids: Collection[str],
        projects: Projects | None = None,
        uses: Uses | None = None,
        *,
        may_read: bool = True,
        moved_out: Collection[str] = (),
        companions: Iterable[Chat] = (),
    ) -> None:
        self._app, self._view, self._uses = app, view, uses or Uses()
        self._projects = projects or Projects()
        self._folders = self._project_folders(chats, set(ids), companions, may_read=may_read)
        # A chat that has not recorded its project yet is known by the folder that it is in.
        chats = [chat if chat.project else self._placed(chat) for chat in chats]
        spared = set(moved_out).difference(ids)
        going = with_subagents(chats, ids, self._projects) - spared
        needs = list(needed_by_others(chats, going))
        going -= {needed.id for needed, _ in needs}
        self.limits = [
            f"{a.key} stays, since {b.key} goes on from it and needs its messages." for a, b in needs
        ]
        """A sentence for the user about each thing that cannot be taken out."""
        self.going = [chat for chat in chats if chat.id in going]
        self.staying = [chat for chat in chats if chat.id not in going]
        if may_read:
            self._uses.learn(app, view, self.going, self.staying, self._projects)
        prompts = self._uses.going_texts - self._uses.staying_prompts
        self.owners = Owners(going, spared.union(chat.id for chat in self.staying), self._projects, prompts)
        self.owners.learn_other_ids(path for tree in view for path in tree.files)
        self.rows = SharedRows(self.owners, self._uses.going, self._uses.staying)
        """Edits each database for which `is_shared` holds."""
        self._going_stores = {chat.store for chat in self.going}
        self._staying_stores = {chat.store for chat in self.staying}
        self._mentioned: set[Store] = set()
        for tree in view:
            self._mentioned.update([*self._pastes(tree), *self._notes(tree), *self._checkpoints(tree)])
        self._note_inseparable()

    def keep_too(self, chats: Iterable[Chat]) -> None:
        """Count chats that the view lacks, such as those about to be restored, among the ones that stay."""
        for chat in chats:
            if chat.id not in self.owners.going and chat.project not in self._projects:
                self.owners.staying.add(chat.id)
                if chat.store not in self._going_stores:
                    self._staying_stores.add(chat.store)

    def drops(self, store: Store) -> bool:
        """Say whether a whole file goes."""
        store = _main_file(store)
        if store in self._staying_stores or digest(*store) in self._uses.staying:
            return False
        whose = self.owners.of_name(store.path)
        if store in self._going_stores and not self._is_database(store):
            return True
        if whose is not Whose.UNKNOWN:
            return whose is Whose.GOES
        return self._is_in_folder(store) or store in self._mentioned or digest(*store) in self._uses.going

    def is_shared(self, store: Store) -> bool:
        """Say whether a file that stays may hold something of the chats, and has to be looked into."""
        store = _main_file(store)
        if self.drops(store) or self.owners.of_name(store.path) is Whose.STAYS:
            return False
        is_one_chat = store in self._staying_stores and store not in self._going_stores
        return self._is_database(store) or not is_one_chat

    def shared_file(self, store: Store, stream: BinaryIO) -> SharedFile:
        """Return an editor for a plain file for which `is_shared` holds."""
        return SharedFile(store.path, stream, self.owners)

    def without_chats(self, store: Store, stream: BinaryIO) -> BinaryIO | None:
        """Return an open plain file itself, or a temporary copy less the chats, or None if all of it goes."""
        if self.drops(store):
            return None
        file = self.shared_file(store, stream)
        if not (self.is_shared(store) and file.holds_any()):
            return stream
        rest = file.rest()
        return None if rest is None else spooled(rest)

    def starts_in_a_project(self, store: Store, stream: BinaryIO) -> bool:
        """Say, with no reader, whether a file looks like the transcript of a chat in one of the projects."""
        stream.seek(0)
        folder = _WORKING_FOLDER.search(stream.read(_HEAD)) if store.path.endswith(".jsonl") else None
        return folder is not None and jsontext.decode(folder[1]).replace("\\\\", "\\") in self._projects

    def _is_database(self, store: Store) -> bool:
        return isinstance(self._app.allow_list.rule_for(store.path), Database)

    def _is_in_folder(self, store: Store) -> bool:
        return bool(self._folders) and any(folder in self._folders for folder in _folders_of(store))

    def _placed(self, chat: Chat) -> Chat:
        project = next(filter(None, map(self._folders.get, _folders_of(chat.store))), None)
        return replace(chat, project=project) if project else chat

    def _project_folders(
        self, chats: Sequence[Chat], ids: set[str], companions: Iterable[Chat], *, may_read: bool
    ) -> dict[Store, str | None]:
        """Find the folders that hold just a project's data: by their name, or by a file that names it."""
        if not self._projects:
            return {}
        without_chats = self._app.references.projects(self._view) if may_read else ()
        projects = {*without_chats, *(chat.project for chat in chats)}
        known = {project for project in projects if project and project in self._projects}
        names = {name: each for each in (*self._projects.folders, *known) for name in folder_names_for(each)}
        # Two projects can have one name there, as /a/b and /a-b have.
        others = {chat.project for chat in chats if chat.project and chat.id not in ids} - known
        others |= {
            c.project for c in companions if c.project and not (c.remnant or c.project in self._projects)
        }
        shared, found = {name for each in others for name in folder_names_for(each)}, {}
        for tree in self._view:
            for folder in {each for path in tree.files for each in _folders_of(tree.store(path))}:
                project = names.get(name := folder.path.rpartition("/")[2].lower())
                if (named := _project_named_in(tree, folder.path)) in self._projects:
                    project = named
                elif (named and project) or name in shared:  # it only has the name that the project would get
                    continue
                if project or digest(*folder) in self._uses.folders:
                    found[folder] = project
        for chat in chats:
            if chat.project and chat.id not in ids and chat.project not in self._projects:
                for folder in _folders_of(chat.store):
                    found.pop(folder, None)
        for folder, project in found.items():
            self._uses.note_folder(folder, project)
        return found

    def _pastes(self, tree: Tree) -> Iterator[Store]:
        """Yield the files with long pasted texts that only those lines of a prompt history name."""
        by_name = {path.rpartition("/")[2].partition(".")[0]: path for path in tree.under("paste-cache")}
        theirs, others = set[bytes](), set[bytes]()
        if by_name and HISTORY in tree.files:
            with suppress(Unreadable), tree.open(HISTORY) as stream:
                for line in stream:
                    if hashes := _PASTED.findall(line):
                        goes = self.owners.of_entry(jsontext.parse_object(line)) is Whose.GOES
                        (theirs if goes else others).update(hashes)
        return (tree.store(by_name[name]) for name in map(bytes.decode, theirs - others) if name in by_name)

    def _notes(self, tree: Tree) -> Iterator[Store]:
        """Yield the notes that the app has made from just those chats, and name those made from several."""
        staying_folders = {folder for store in self._staying_stores for folder in _folders_of(store)}
        for path in filter(_NOTES.search, tree.files):
            owners = self.owners
            if tree.store(_NOTES.sub("", path)) in staying_folders:  # another project's may mention theirs
                owners = replace(owners, projects=Projects())
            if not self.drops(tree.store(path)) and owners.are_named_in(data := tree.small_file(path)):
                if self.owners.others_are_named_in(data):
                    self.limits.append(f"{tree.root.path / path} stays, since it sums up other chats too.")
                else:
                    yield tree.store(path)

    def _checkpoints(self, tree: Tree) -> Iterator[Store]:
        """Yield the saved copies of those chats, and name the ones in which another chat went on."""
        for path in filter(checkpoints.PATH.match, tree.files):
            if self._uses.going_texts and not self.drops(tree.store(path)):
                if checkpoints.is_copy(data := tree.small_file(path), self._uses.going_texts):
                    yield tree.store(path)
                elif checkpoints.has_an_exchange(data, self._uses.going_texts):
                    self.limits.append(f"{tree.root.path / path} stays, since it has other messages too.")

    def _note_inseparable(self) -> None:
        folders = {tree.root.key: tree.root.path for tree in self._view}
        for store in sorted(self._going_stores & self._staying_stores):
            if not self._is_database(store) and ".json" not in store.path:
                self.limits.append(
                    f"{folders[store.root] / store.path} stays, since chatbak cannot take one chat out of it."
                )


def _main_file(store: Store) -> Store:
    """Return the database whose later rows or sidecar a file is, as it shares its fate, or else the file."""
    return Store(store.root, database_beside(store.path) or store.path.removesuffix(SUFFIX))


def _folders_of(store: Store) -> Iterator[Store]:
    return (Store(store.root, path) for path in accumulate(store.path.split("/")[:-1], "{}/{}".format))


def _project_named_in(tree: Tree, folder: str) -> str:
    if (marker := f"{folder}/.project_root") in tree.files:
        return jsontext.decode(tree.small_file(marker)).strip()
    workspace = tree.json_object(f"{folder}/workspace.json")
    return uri_to_project(text_at(workspace, "folder") or text_at(workspace, "workspace"))
