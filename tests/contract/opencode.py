from tests.support.effort import rounds
from tests.support.opencode import JsonFilesHome, OpenCode2Home, OpenCodeHome, UpgradedHome

HOMES = {"any": OpenCodeHome}
SLOW_HOMES = rounds({}, {"version-2": OpenCode2Home, "upgraded": UpgradedHome, "json-files": JsonFilesHome})
