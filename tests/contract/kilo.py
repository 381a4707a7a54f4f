from functools import partial

from tests.support.cline_forks import KiloHome

HOMES = {"windows": partial(KiloHome, layout="windows")}
