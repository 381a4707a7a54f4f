from functools import partial

from tests.support.codex import CodexHome

HOMES = {mode: partial(CodexHome, mode=mode) for mode in ("paginated", "legacy")}
