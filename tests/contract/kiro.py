"""The CLI's database has no titles, which the contract asks for, so it has tests of its own."""

from functools import partial

from tests.support.kiro import AGENT_FOLDERS, CliHome, CurrentHome, OldHome

SLOW_HOMES = {f"old-{layout}": partial(OldHome, layout=layout) for layout in AGENT_FOLDERS}
HOMES = {"old-linux": SLOW_HOMES.pop("old-linux"), "current": CurrentHome, "cli": CliHome}
