from functools import partial

from tests.support.cline_forks import KiloHome
from tests.support.effort import rounds
from tests.support.opencode import Kilo7Home

HOMES = {"windows": partial(KiloHome, layout="windows")}
SLOW_HOMES = rounds({}, {"version-7": Kilo7Home})
