"""The Python API. Every front end goes through it.

Each method imports its own part of the engine, as importing all of it takes longer than most commands do.
"""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from backup_tool import config as configuration
from backup_tool.api.arguments import PathLike, absolute
from backup_tool.api.elsewhere import Elsewhere
from backup_tool.api.labelling import Labelling
from backup_tool.api.reading import Reading
from backup_tool.api.rescue import Rescue
from backup_tool.api.saving import Saving
from backup_tool.api.unattended import Unattended
from backup_tool.api.upkeep import Upkeep
from backup_tool.engine.schedule.schedule import Schedule
from backup_tool.errors import ChatbakError, ScheduleFailed
from backup_tool.system.machine import Machine

if TYPE_CHECKING:
    from backup_tool.engine.schedule.run import Run


class Chatbak(Saving, Reading, Labelling, Rescue, Upkeep, Elsewhere, Unattended):
    """One repository and one home folder. Each method takes the repository's lock for as long as it runs.

    Expected failures are subclasses of `ChatbakError`.
    """


def run_schedule(settings: PathLike | None = None, *, after_chat: bool = False, check: bool = False) -> Run:
    """Run as the schedule was installed. This sets the process's environment to what it remembers."""
    from backup_tool.engine.schedule.run import Run, report_failure

    path = absolute(settings or configuration.default_schedule_path())
    if (schedule := Schedule.load(path)) is None:
        raise ScheduleFailed(f"There is no schedule at {path}.", "Run `chatbak schedule install`.")
    for name, value in schedule.variables.items():
        os.environ.update({name: value}) if value else os.environ.pop(name, None)
    try:
        chatbak = Chatbak(schedule.repo, schedule.home, config=schedule.config)
    except ChatbakError as error:
        if not check:  # the user must hear of this too, so do without the home and the configuration
            machine = Machine.detect()
            machine = replace(machine, home=Path(schedule.home or machine.home))
            report_failure(Chatbak(schedule.repo, config=os.devnull, machine=machine)._context, error)
        raise
    return Run() if check else chatbak.run_unattended(after_chat=after_chat)
