import shutil

from tests.support.cursor import CursorHome
from tests.support.world import write


class Home:
    def __init__(self, home):
        self.home = home

    def chat(self, name, *texts):
        CursorHome(self.home).cli_chat(name, *texts, name=f"About {name}")
        return name

    def delete(self, chat_id):
        shutil.rmtree(next(self.home.glob(f".cursor/chats/*/{chat_id}")))

    def listed(self):
        return {store.parent.name for store in self.home.glob(".cursor/chats/*/*/store.db")}

    def plant_credentials(self, secret):
        write(self.home / ".config/cursor/auth.json", secret)
        write(self.home / ".cursor/cli-config.json", secret)


HOMES = {"any": Home}
