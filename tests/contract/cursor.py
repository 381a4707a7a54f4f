from functools import partial

from tests.support.cursor import LAYOUTS, CursorHome
from tests.support.world import write


class Home:
    def __init__(self, home, era, layout):
        self.cursor = CursorHome(home, era, layout)
        self.delete = self.cursor.delete

    def chat(self, name, *texts):
        return self.cursor.chat(name, *texts)

    def listed(self):
        return set(self.cursor.sidebar())

    def plant_credentials(self, secret):
        self.cursor.put("cursorAuth/refreshToken", secret, "ItemTable")
        write(self.cursor.home / ".cursor/mcp.json", secret)
        write(self.cursor.data / "Cookies", secret)
        write(self.cursor.data / "User/settings.json", secret)


HOMES = {layout: partial(Home, era="D", layout=layout) for layout in LAYOUTS}
HOMES |= {f"era-{era}": partial(Home, era=era, layout="linux") for era in "BC"}
