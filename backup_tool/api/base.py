"""What every part of the API shares: the paths, the settings and the ways to open the repository."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from backup_tool import config as configuration
from backup_tool.api.arguments import PathLike, absolute
from backup_tool.engine.context import Context
from backup_tool.engine.schedule.schedule import Schedule, Timing, implied_repo
from backup_tool.library.labels import Labels
from backup_tool.library.where import several
from backup_tool.progress import Progress
from backup_tool.repo.lock import Access
from backup_tool.system.machine import Machine

if TYPE_CHECKING:
    from backup_tool.engine.history.history import History
    from backup_tool.library.library import Library
    from backup_tool.repo.repository import Repository


class Base:
    def __init__(
        self,
        repo: PathLike | None = None,
        home: PathLike | None = None,
        *,
        config: PathLike | None = None,
        cache: PathLike | None = None,
        progress: Progress | None = None,
        machine: Machine | None = None,
    ) -> None:
        config_path = absolute(config or configuration.default_config_path())
        settings = configuration.load_config(config_path)
        schedule_path = configuration.default_schedule_path()
        self._context = Context(
            machine=machine or Machine.detect(Path(home) if home else None),
            config=settings,
            repo_path=absolute(repo or implied_repo(settings, schedule_path)),
            cache_path=absolute(cache or configuration.default_cache_path()),
            progress=progress or Progress(),
            config_path=config_path,
            state_path=configuration.default_state_path(),
            schedule_path=schedule_path,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Nothing is held between two calls, so a long-lived instance never blocks a snapshot."""

    @property
    def repo(self) -> Path:
        return self._context.repo_path

    @property
    def host_id(self) -> str:
        return self._context.machine.host_id

    def settings(self) -> dict[str, Any]:
        """What the configuration file sets, by dotted key."""
        return configuration.read_settings(self._context.config_path)

    def configure(self, key: str, value: PathLike | int | Iterable[str] | None) -> None:
        """Set a key as `config set` does, or unset it with None. `repo` counts from the next instance."""
        path = self._context.config_path
        words = None if value is None else several(str(value) if isinstance(value, int) else value)
        configuration.change_setting(path, key, words)
        self._context = replace(self._context, config=configuration.load_config(path))

    def _timing(self) -> Timing:
        schedule = Schedule.load(self._context.schedule_path)
        return schedule.timing if schedule else Timing()

    def _ids(self, chats: Iterable[str]) -> tuple[str, ...]:
        """With `tool:id` in place of each nickname."""
        if not (names := several(chats)):
            return ()
        with self._context.repository_if_any() as repository:
            return Labels(repository).expand(names)

    @contextmanager
    def _library(self, snapshot: str | None = None) -> Iterator[Library]:
        """It needs a repository only to read a snapshot."""
        from backup_tool.library.library import Library

        with (
            self._history(required=(snapshot or "now").lower() != "now") as history,
            closing(Library(history)) as library,
        ):
            yield library

    @contextmanager
    def _history(self, access: Access = Access.READ, *, required: bool = True) -> Iterator[History]:
        from backup_tool.engine.history.history import History

        context = self._context
        with context.repository(access) if required else context.repository_if_any() as repository:
            self._mention_interruption(repository)
            yield History(context, repository)

    def _mention_interruption(self, repository: Repository | None) -> None:
        if repository is None:
            return
        from backup_tool.engine.write.journal import last_journal

        journal = last_journal(repository, self.host_id)
        if journal and journal.was_interrupted:
            self._context.progress.notice(
                "The last `chatbak undo` did not finish. Run it again."
                if "undoing" in journal.marks
                else f"The last `chatbak {journal.command}` did not finish. "
                "Run it again to complete it, or `chatbak undo` to take it back."
            )
