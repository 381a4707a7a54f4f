import json
from functools import partial

from tests.support.world import write
from tests.support.zed import ZedHome, text_thread


class TextThreads:
    def __init__(self, home, folder, version):
        self.folder, self.version = home / folder, version

    def chat(self, name, *texts):
        text_thread(self.folder, f"About {name}", *texts, thread_id=name, version=self.version)
        return name

    def delete(self, chat_id):
        (self.folder / f"conversations/About {chat_id} - 1.zed.json").unlink()

    def listed(self):
        return {json.loads(path.read_bytes())["id"] for path in self.folder.glob("conversations/*.zed.json")}

    def plant_credentials(self, secret):
        write(self.folder / "settings.json", secret)


HOMES = {
    "linux": ZedHome,
    "flatpak-early-sidebar": partial(ZedHome, layout="flatpak", sidebar="early"),
    "macos-0.2.0": partial(ZedHome, layout="macos", version="0.2.0", sidebar=None),
    "windows-0.1.0": partial(ZedHome, layout="windows", version="0.1.0"),
    "windows-roaming-unversioned": partial(ZedHome, layout="windows-roaming", version=None, sidebar=None),
    "text-macos": partial(TextThreads, folder=".config/zed", version="0.2.0"),
    "text-linux": partial(TextThreads, folder=".local/state/zed", version="0.4.0"),
}
