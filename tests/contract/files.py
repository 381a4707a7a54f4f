import os
from pathlib import Path

from backup_tool.apps.files.chats import id_of
from backup_tool.model.chat import Store
from tests.support.world import write


class NamedFolder:
    has_turns = False

    def __init__(self, home):
        self.home, self.folder = home, home / "notes"
        write(Path(os.environ["CHATBAK_CONFIG"]), f'[roots]\nfiles = ["{self.folder.as_posix()}"]')

    def chat(self, name, *texts):
        write(self.folder / f"About {name}", "\n".join(texts))
        return id_of(Store("notes", f"About {name}"))

    def delete(self, chat):
        self.listed_files()[chat].unlink()

    def listed_files(self):
        return {
            id_of(Store("notes", path.name)): path for path in self.folder.iterdir() if not path.is_symlink()
        }

    def listed(self):
        return set(self.listed_files())

    def plant_credentials(self, secret):
        key = write(self.home / ".ssh/id", secret)
        if os.name != "nt" and not (self.folder / "link").exists():
            (self.folder / "link").symlink_to(key)


HOMES = {}
SLOW_HOMES = {"any": NamedFolder}
