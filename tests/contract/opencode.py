from tests.support.opencode import OpenCodeHome

HOMES = {"any": OpenCodeHome}
