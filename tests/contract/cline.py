from functools import partial

from tests.support.cline import CLASSIC_FOLDERS, ClassicHome, SdkHome

SLOW_HOMES = {f"classic-{layout}": partial(ClassicHome, layout=layout) for layout in CLASSIC_FOLDERS}
HOMES = {"classic-linux": SLOW_HOMES.pop("classic-linux"), "sdk": SdkHome}
