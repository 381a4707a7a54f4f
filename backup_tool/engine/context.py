"""The machine, settings and folders that every operation works with, and the choice of apps by name."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from backup_tool.apps.registry import APPS
from backup_tool.config import Config
from backup_tool.errors import BadUsage
from backup_tool.model.app import App
from backup_tool.model.stores import Root
from backup_tool.progress import Progress
from backup_tool.repo.lock import Access
from backup_tool.repo.manifest import Manifest, distinct_records
from backup_tool.repo.repository import Repository
from backup_tool.system.disks import Reserve, sync_service
from backup_tool.system.machine import Machine


@dataclass(frozen=True)
class Context:
    """Everything outside an operation that it may depend on. Tests make their own."""

    machine: Machine
    config: Config
    repo_path: Path
    cache_path: Path
    progress: Progress
    config_path: Path
    state_path: Path
    schedule_path: Path

    @property
    def run_folder(self) -> Path:
        """The folder for the log, and for the record of how runs on this repository and host went."""
        name = hashlib.sha256(os.fsencode(f"{self.machine.host_id}{self.repo_path}")).hexdigest()
        return self.state_path / name[:16]

    @property
    def watch_path(self) -> Path:
        """The file with the stamps that the last snapshot saw. It has paths, so `erase` clears it."""
        return self.cache_path / "library" / self.run_folder.name / "watch.json"

    @property
    def reserve(self) -> Reserve:
        return Reserve(None if self.config.reserve_mb is None else self.config.reserve_mb * 1_000_000)

    def repository(self, access: Access, *, create: bool = False) -> AbstractContextManager[Repository]:
        """Open the repository, and hold its lock for the length of the block."""
        return Repository.open(self.repo_path, self.cache_path, access, create=create)

    def with_roots_of(self, manifests: Iterable[Manifest]) -> "Context":
        """Return a context that still looks at the folders that these snapshots found by their shape."""
        saved: dict[str, set[str]] = {}
        for tool, record in distinct_records(manifests):
            saved.setdefault(tool, set()).update(root.key for root in record.roots if root.state == "present")
        return replace(self, machine=replace(self.machine, saved_roots=saved))

    def warn_if_synced(self) -> None:
        if service := sync_service(self.repo_path):
            self.progress.notice(
                f"The repository {self.repo_path} is not encrypted, and it is in a folder that {service} "
                "uploads. Keep it elsewhere, and use `chatbak push` to put an encrypted copy there."
            )

    @contextmanager
    def repository_if_any(self) -> Iterator[Repository | None]:
        if Repository.exists(self.repo_path):
            with self.repository(Access.READ) as repository:
                yield repository
        else:
            yield None

    def roots(self, app: App) -> list[Root]:
        """Return every folder in which the app may keep chats. Nothing is ever written outside these."""
        roots: dict[str, Root] = {}

        def add(folders: Iterable[tuple[str, Path]], machine: Machine) -> None:
            for role, path in folders:
                key, other_home = self.key_of(path), machine.home if machine.other_home else None
                roots.setdefault(key, Root(app.name, role, path, key, other_home))

        add(app.roots(self.machine), self.machine)
        add((("extra", folder) for folder in self.config.roots.get(app.name, ())), self.machine)
        for home in self.config.homes:
            other = replace(self.machine, home=home, env={}, any_layout=True, other_home=True)
            add(app.roots(other), other)
        return list(roots.values())

    def key_of(self, path: Path) -> str:
        """Return a folder's name in snapshots: relative to the home if it is inside, with forward slashes."""
        with suppress(ValueError):
            return path.relative_to(self.machine.home).as_posix()
        # Variables may spell the home through a link, as in /var for /private/var.
        for folder in (path, *path.parents):
            if Path(os.path.realpath(folder)) == self.machine.home:
                return path.relative_to(folder).as_posix()
        return path.as_posix()


def select_apps(names: Iterable[str] = ()) -> list[App]:
    """Return the named apps, or all of them if none is named."""
    wanted = {name.lower() for name in names}
    if unknown := wanted - APPS.keys():
        import difflib

        name = min(unknown)
        close = difflib.get_close_matches(name, APPS, n=1)
        hint = f"Did you mean `{close[0]}`?" if close else f"The tools are: {', '.join(APPS)}."
        raise BadUsage(f"There is no tool called `{name}`.", hint)
    return [app for name, app in APPS.items() if not wanted or name in wanted]


def with_companions(apps: Iterable[App]) -> list[App]:
    """Return these apps with those that keep a part of their chats."""
    return select_apps(name for app in apps for name in (app.name, *app.companions))
