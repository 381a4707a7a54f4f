from tests.support.cline_forks import RooHome

HOMES = {"linux": RooHome}
