"""What every operation works with."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from backup_tool.apps.registry import APPS
from backup_tool.config import Config
from backup_tool.errors import BadUsage
from backup_tool.model.app import App
from backup_tool.model.stores import Root
from backup_tool.progress import Progress
from backup_tool.repo.lock import Access
from backup_tool.repo.repository import Repository
from backup_tool.system.disks import Reserve
from backup_tool.system.machine import Machine
from backup_tool.system.synced import sync_service


@dataclass(frozen=True)
class Context:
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
        """For the log, and the record of how runs on this repository and host went."""
        name = hashlib.sha256(os.fsencode(f"{self.machine.host_id}{self.repo_path}")).hexdigest()
        return self.state_path / name[:16]

    @property
    def reserve(self) -> Reserve:
        return Reserve(None if self.config.reserve_mb is None else self.config.reserve_mb * 1_000_000)

    @contextmanager
    def repository(self, access: Access, *, create: bool = False) -> Iterator[Repository]:
        with Repository.open(self.repo_path, self.cache_path, access, create=create) as repository:
            # A folder that is found by its shape must still be looked at once it is gone.
            for manifest in repository.manifests:
                for tool, record in manifest.tools.items():
                    found = (root.key for root in record.roots if root.state == "present")
                    self.machine.saved_roots.setdefault(tool, set()).update(found)
            yield repository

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
        """Every folder in which the app may keep chats. Nothing is ever written outside these."""
        machine = self.machine
        others = [
            replace(machine, home=home, env={}, any_layout=True, other_home=True)
            for home in self.config.homes
        ]
        roots: dict[str, Root] = {}
        for owner in (machine, *others):
            extra = self.config.roots.get(app.name, ()) if owner is machine else ()
            for role, path in (*app.roots(owner), *(("extra", folder) for folder in extra)):
                key = self.key_of(path)
                roots.setdefault(
                    key, Root(app.name, role, path, key, owner.home if owner.other_home else None)
                )
        return list(roots.values())

    def key_of(self, path: Path) -> str:
        if path.is_relative_to(self.machine.home):
            return path.relative_to(self.machine.home).as_posix()
        # Variables may spell the home through a link, as in /var for /private/var.
        for folder in (path, *path.parents):
            if Path(os.path.realpath(folder)) == self.machine.home:
                return path.relative_to(folder).as_posix()
        return path.as_posix()


def select_apps(names: Iterable[str] = ()) -> list[App]:
    """The named apps, or all of them."""
    wanted = {name.lower() for name in names}
    for name in sorted(wanted - APPS.keys()):
        import difflib

        close = difflib.get_close_matches(name, APPS, n=1)
        hint = f"Did you mean `{close[0]}`?" if close else f"The tools are: {', '.join(APPS)}."
        raise BadUsage(f"There is no tool called `{name}`.", hint)
    return [app for name, app in APPS.items() if not wanted or name in wanted]


def with_companions(apps: Iterable[App]) -> list[App]:
    return select_apps(name for app in apps for name in (app.name, *app.references.companions))
