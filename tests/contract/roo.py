from tests.support.cline_forks import RooHome

HOMES = {}
SLOW_HOMES = {"linux": RooHome}
