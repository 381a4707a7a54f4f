from functools import partial

from tests.support.cline import CLASSIC_FOLDERS, ClassicHome, SdkHome

HOMES = {f"classic-{layout}": partial(ClassicHome, layout=layout) for layout in CLASSIC_FOLDERS}
HOMES |= {"sdk": SdkHome}
