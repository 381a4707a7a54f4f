from functools import partial

from tests.support.copilot import CopilotHome

HOMES = {"linux": CopilotHome}
SLOW_HOMES = {
    "macos-json": partial(CopilotHome, layout="macos", product="Code - Insiders", suffix=".json"),
    "windows-empty-window": partial(CopilotHome, layout="windows", workspace=None),
}
