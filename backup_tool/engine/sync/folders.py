"""Works out which folder here stands for a project folder of another machine."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath, PureWindowsPath

from backup_tool.engine.context import Context
from backup_tool.engine.doctor.moved_projects import folders_in_home
from backup_tool.engine.history.matches import Matches, digest
from backup_tool.engine.restore.relink import relocation_for
from backup_tool.model.chat import Chat, ChatKey
from backup_tool.model.places import below, is_uri, is_windows_path, names_in
from backup_tool.model.relocation import Relocation
from backup_tool.repo.manifest import Host
from backup_tool.system import git


class Folders:
    """Maps other machines' projects to this one's. The first of these rules that applies decides:

    1. The user's `--map`.
    2. Where the chats that both machines have are here.
    3. A clone here of the same git remote.
    4. The same path from the home folder, or else the same path.
    """

    def __init__(
        self,
        context: Context,
        mapping: Mapping[str, str],
        matches: Matches,
        here: Mapping[ChatKey, Chat],
        *,
        searches_home: bool,
    ) -> None:
        """Without `searches_home`, it knows only the clones that have chats or are ignored."""
        self._context, self._machine, self._mapping = context, context.machine, mapping
        self._matches, self._here, self._searches_home = matches, here, searches_home

    def relocation(self, host: Host, theirs: Sequence[Chat], coming: Sequence[Chat]) -> Relocation:
        """Return where the projects of the chats that are `coming` belong. `theirs` are all of the host's."""
        usual = relocation_for(host, coming, self._mapping, self._machine)
        assert usual, "another host's home always maps to this one"
        pairs = dict(usual.pairs)
        projects = {chat.project for chat in coming if chat.project and not is_uri(chat.project)}
        projects -= {p for p in projects if any(below(p, old) is not None for old in self._mapping)}
        known = self._places_of((chat for chat in theirs if chat.project in projects), usual)
        for project in sorted(projects):
            if project not in known or not self._machine.exists(known[project]):
                pairs |= self._same_clone(host, project, usual)
        by_remote = Relocation(pairs.items(), self._machine)
        for project, place in known.items():
            if self._machine.exists(place) or not self._machine.exists(by_remote.project(project) or project):
                pairs[project] = place
        return Relocation(pairs.items(), self._machine, is_new_home=True)

    def _places_of(self, theirs: Iterable[Chat], usual: Relocation) -> dict[str, str]:
        """Return the folder in which most of each project's chats are here, if that is another one."""
        pairs = Counter[tuple[str, str]]()
        for chat in theirs:
            ours = self._here.get(chat.key)
            if ours and ours.project and chat.project:
                pairs[chat.project, ours.project] += 1
        places = {
            there: here
            for (there, here), _ in reversed(pairs.most_common())
            # Chats that only kept their path, for want of a better one, say nothing of where they belong.
            if there != here or (usual.project(there) in (None, there) and self._machine.exists(there))
        }
        return {there: here for there, here in places.items() if there != here}

    def _same_clone(self, host: Host, project: str, usual: Relocation) -> dict[str, str]:
        """Pair the top folder of a project's clone with a clone of the same remote, if that is elsewhere."""
        path = PureWindowsPath(project) if is_windows_path(project) else PurePosixPath(project)
        for top in map(str, (path, *path.parents)):
            if below(host.home, top) is not None:
                break  # a home that is a clone of dotfiles would take every project along
            if remote := self._matches.remote_of(host.id, top):
                if _is_clone_of(remote, Path(usual.project(top) or top)):
                    break
                for clones in self._clones():
                    # A shared disk shows theirs here too.
                    others = (each for each in clones if str(each) != top)
                    if found := [str(each) for each in others if _is_clone_of(remote, each)]:
                        return {top: min(found, key=lambda each: names_in(each)[-1:] != names_in(top)[-1:])}
                break
        return {}

    def _clones(self) -> Iterator[Sequence[Path]]:
        yield self._clones_in_use
        if self._searches_home:
            yield self._folders_in_home

    @cached_property
    def _clones_in_use(self) -> list[Path]:
        return _clones_around([*_projects_of(self._here.values()), *self._context.config.ignore])

    @cached_property
    def _folders_in_home(self) -> list[Path]:
        return folders_in_home(self._machine.home)


def remotes_of(chats: Iterable[Chat]) -> dict[str, str]:
    """Return the remote of each clone that these chats were held in, by its folder."""
    remotes = {str(clone): git.remote_of(clone) for clone in _clones_around(_projects_of(chats))}
    return {folder: remote for folder, remote in remotes.items() if remote}


def _projects_of(chats: Iterable[Chat]) -> list[str]:
    """Return the chats' projects, the one with the most chats first."""
    return [project for project, _ in Counter(chat.project for chat in chats).most_common() if project]


def _clones_around(folders: Iterable[str]) -> list[Path]:
    return list(dict.fromkeys(filter(None, map(git.clone_around, folders))))


def _is_clone_of(remote_digest: str, folder: Path) -> bool:
    remote = git.remote_of(folder) if folder.is_absolute() else None
    return remote is not None and digest(remote) == remote_digest
