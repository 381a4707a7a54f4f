"""Drives the OS's scheduler. It starts one command every few minutes, which works out what is due."""

from backup_tool.errors import ScheduleFailed
from backup_tool.system.machine import OsName
from backup_tool.system.schedulers.cron import Cron
from backup_tool.system.schedulers.launchd import Launchd
from backup_tool.system.schedulers.scheduler import NoScheduler, Scheduler
from backup_tool.system.schedulers.systemd import Systemd
from backup_tool.system.schedulers.task_scheduler import TaskScheduler

SCHEDULERS: dict[str, Scheduler] = {
    s.name: s for s in (Systemd(), Cron(), Launchd(), TaskScheduler(), NoScheduler())
}
_BY_SYSTEM = {"linux": ("systemd", "cron"), "macos": ("launchd",), "windows": ("task-scheduler",)}


def scheduler_for(system: OsName, *, has_hooks: bool) -> Scheduler:
    for name in _BY_SYSTEM[system]:
        if SCHEDULERS[name].is_available():
            return SCHEDULERS[name]
    if has_hooks:
        return NoScheduler()
    raise ScheduleFailed(
        f"No scheduler is available on this computer (tried {' and '.join(_BY_SYSTEM[system])}).",
        "Add --hooks, or run `chatbak snapshot --if-due --quick --if-open live` regularly by other means.",
    )
