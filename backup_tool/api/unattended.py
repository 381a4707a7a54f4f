"""The schedule, and the health of the backups."""

from __future__ import annotations

from typing import TYPE_CHECKING

from backup_tool.api.base import Base
from backup_tool.engine.schedule.record import read_record
from backup_tool.engine.schedule.schedule import Every

if TYPE_CHECKING:
    from backup_tool.engine.schedule.glance import Glance
    from backup_tool.engine.schedule.install import Installation
    from backup_tool.engine.schedule.run import Run
    from backup_tool.engine.schedule.status import ScheduleStatus, Status
    from backup_tool.engine.schedule.troubles import Trouble


class Unattended(Base):
    def status(self) -> Status:
        """Whether the backups can be relied on."""
        from backup_tool.engine.schedule.status import status

        self._context.warn_if_synced()
        return status(self._context)

    def glance(self) -> Glance:
        """`status` in a few sentences, and the likely next step. It needs no repository."""
        from backup_tool.engine.schedule.glance import glance

        return glance(self._context)

    def troubles(self) -> list[Trouble]:
        """What `status` can tell without opening the repository."""
        from backup_tool.engine.schedule.troubles import troubles

        return list(troubles(self._context, read_record(self._context)))

    def schedule_status(self) -> ScheduleStatus:
        """What is installed, and when it runs next."""
        from backup_tool.engine.schedule.status import schedule_status

        return schedule_status(self._context)

    def install_schedule(
        self,
        *,
        every: Every = "day",
        at: str | None = None,
        hooks: bool = False,
        scheduler: str | None = None,
        dry_run: bool = False,
    ) -> Installation:
        """Have the OS take snapshots to this repository, in place of any earlier schedule."""
        from backup_tool.engine.schedule import install as installer

        return installer.install(self._context, every, at, scheduler, with_hooks=hooks, dry_run=dry_run)

    def remove_schedule(self) -> Installation | None:
        """Remove the job and its hooks. None if there was no schedule."""
        from backup_tool.engine.schedule import install as installer

        return installer.remove(self._context)

    def run_unattended(self, *, after_chat: bool = False) -> Run:
        """Do what is due: a live snapshot, upkeep, and an alert. A failure is in the result, not raised."""
        from backup_tool.engine.schedule.run import run

        return run(self._context, self._timing(), after_chat=after_chat)
