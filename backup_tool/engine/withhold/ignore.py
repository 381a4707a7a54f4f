"""Plans `ignore`: which projects' chats are never stored, and what that does not cover."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from backup_tool.apps.registry import APPS
from backup_tool.config import is_full_place
from backup_tool.engine.context import select_apps
from backup_tool.engine.history.history import History
from backup_tool.engine.history.survey import Survey
from backup_tool.engine.privacy.projects import Projects, with_subagents, without_links
from backup_tool.engine.privacy.removal import Removal
from backup_tool.engine.privacy.shared_rows import is_content_hash
from backup_tool.engine.privacy.withheld import Withheld
from backup_tool.engine.views.inventory import CrossAppCopies
from backup_tool.engine.views.not_understood import find_unknown, not_understood_in
from backup_tool.engine.withhold.folders import as_folder, folder_meant, related_projects
from backup_tool.errors import BadUsage, NotFound
from backup_tool.model.chat import Chat
from backup_tool.system.jsontext import Json


@dataclass(frozen=True)
class IgnoredProject:
    """One ignored folder, which includes those below it."""

    path: str
    chats: int
    """The number of its chats on disk."""
    snapshots: int
    """How many snapshots still hold some of its chats."""


@dataclass
class Ignoring:
    """What is ignored once the command is done."""

    projects: list[IgnoredProject] = field(default_factory=list)
    project: str | None = None
    """The folder that the command was about."""
    changes: bool = False
    """Whether the command asked for something that was not so already."""
    applied: bool = False
    limits: list[str] = field(default_factory=list)
    """What is stored all the same, because nothing ties it to a project."""

    def to_json(self) -> Json:
        return vars(self) | {"projects": [vars(project) for project in self.projects]}


def plan_ignoring(history: History, project: str | None, *, undo: bool, dry_run: bool) -> Ignoring:
    """Return what is ignored once a project is added, or with `undo` removed. The caller stores that."""
    if undo and project is None:
        raise BadUsage("Say which project to back up again.", "`chatbak ignore` lists the ignored ones.")
    ignorer, before = _Ignorer(history), list(history.context.config.ignore)
    if project is None:
        return ignorer.describe(before)
    folder, folders = ignorer.after_removing(project) if undo else ignorer.after_adding(project)
    if not (undo or dry_run):
        ignorer.remember_chats_in(folder)
    return replace(ignorer.describe(folders), project=folder, changes=folders != before)


class _Ignorer:
    """Reads every chat once, on disk and in the snapshots, to tell what ignoring a project does."""

    def __init__(self, history: History) -> None:
        self._context, self._any_case = history.context, history.context.machine.os != "linux"
        self._history, self._survey = history, Survey(history, select_apps(), mention_not_understood=False)
        self._on_disk = [chat for chats in self._survey.all_chats.values() for chat in chats]
        everything = history.with_nothing_withheld()
        self._stored = [
            {chat.project for chat in everything.inventory(manifest, APPS).chats.values() if chat.project}
            for manifest in everything.in_order_of_time()
        ]
        self._known = {chat.project for chat in self._on_disk if chat.project}.union(*self._stored)

    def after_adding(self, name: str) -> tuple[str, list[str]]:
        """Return the folder that a path or a name means, and the folders to ignore from now on."""
        ignored = self._context.config.ignore
        folder = self._find(name)
        if folder in self._projects(ignored):
            return folder, list(ignored)
        return folder, [*ignored, folder]

    def after_removing(self, name: str) -> tuple[str, list[str]]:
        """Return the ignored folder that a path or a name means, and those that stay ignored."""
        ignored = self._context.config.ignore
        folder = folder_meant(name, ignored, any_case=self._any_case) or as_folder(name)
        same = {self._projects([each]).digests for each in (folder, without_links(folder))}
        rest = [each for each in ignored if self._projects([each]).digests not in same]
        if above := next((each for each in rest if folder in self._projects([each])), None):
            raise BadUsage(
                f"{folder} is ignored as a part of {above}.", f'Run `chatbak ignore "{above}" --undo` first.'
            )
        if len(rest) == len(ignored):
            raise NotFound(f"{name} is not ignored.", "`chatbak ignore` lists the projects that are.")
        return folder, rest

    def remember_chats_in(self, folder: str) -> None:
        """Note a folder's chats at once, since by the next snapshot nothing may tell that they were its."""
        left_out = Withheld.of(self._context, None).left_out
        projects = self._projects([folder, without_links(folder)])
        for tool in APPS:
            live = self._survey.all_chats.get(tool, [])
            placed = {chat.id for chat in live if chat.project}
            chats = [*live, *(chat for chat in self._history.last_versions(tool) if chat.id not in placed)]
            if ids := with_subagents(chats, (), projects):
                left_out.note_unread(tool, (chat for chat in chats if chat.id in ids))
                left_out.save(tool)

    def describe(self, folders: Sequence[str]) -> Ignoring:
        result, cross_app = Ignoring(), CrossAppCopies(self._on_disk)
        for folder in folders:
            one = self._projects([folder, without_links(folder)])
            chats = sum(chat.project in one and chat not in cross_app for chat in self._on_disk)
            snapshots = sum(any(project in one for project in held) for held in self._stored)
            result.projects.append(IgnoredProject(folder, chats, snapshots))
        if folders:
            result.limits = list(self._limits(self._projects([*folders, *map(without_links, folders)])))
        return result

    def _find(self, name: str) -> str:
        if meant := folder_meant(name, self._known, any_case=self._any_case):
            return meant
        folder = as_folder(name)
        if os.path.isdir(folder) or is_full_place(name) or os.path.isabs(os.path.expanduser(name)):
            return folder
        raise NotFound(
            f"There is no project or folder called {name}.",
            "`chatbak projects` lists them. For a folder that is yet to be made, give its full path.",
        )

    def _projects(self, folders: Sequence[str]) -> Projects:
        return Projects(folders, any_case=self._any_case)

    def _limits(self, projects: Projects) -> Iterator[str]:
        for place, relation in related_projects(projects, self._known).items():
            yield f'{place} is {relation}. Its chats are stored until you run `chatbak ignore "{place}"`.'
        cross_app = CrossAppCopies(self._on_disk)
        for tool, chats in self._survey.all_chats.items():
            app, trees = APPS[tool], self._survey.trees[tool]
            ids = with_subagents(chats, (), projects)
            removal = Removal(app, trees, chats, ids, projects, may_read=False)
            yield from removal.limits
            if unplaced := [chat for chat in removal.staying if not chat.project and chat not in cross_app]:
                yield _describe_unplaced(app.title, unplaced)
            keys = (str(cell) for _, row in app.references.shared_rows(trees, ids) for cell in row.values())
            if removal.going and any(map(is_content_hash, keys)):
                yield (
                    f"{app.title} files some text under hashes. What no chat refers to any more, as after an "
                    "edit or a deletion, has no project and is stored."
                )
            home, unknown = self._context.machine.home, find_unknown(trees, trees, None)
            for store in not_understood_in(home, self._survey.not_understood[tool], unknown):
                file = Path(store.path)
                above = (tree for tree in trees if tree.root.path in file.parents)
                if not any(removal.drops(t.store(file.relative_to(t.root.path).as_posix())) for t in above):
                    yield (
                        f"{app.title}'s {store.path} has content that chatbak cannot read. It is stored, "
                        "less the records that name an ignored chat or folder."
                    )
        for tool in self._survey.trees.keys() - self._survey.all_chats.keys():
            yield f"{APPS[tool].title}'s chats could not be listed, so their projects are not known."


def _describe_unplaced(title: str, chats: Sequence[Chat]) -> str:
    examples = ", ".join(chat.id for chat in chats[:3]) + (" and more" if len(chats) > 3 else "")
    return (
        f"{title} records no project for {len(chats):,} of its chats ({examples}), so nothing keeps them "
        "out. `chatbak erase CHAT` does that for one."
    )
