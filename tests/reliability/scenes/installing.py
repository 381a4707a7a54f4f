"""The commands that put chatbak into a scheduler, the apps' settings and the editors."""

import json
import zipfile

from tests.reliability.scenes.scene import Scene
from tests.support.gemini import GeminiHome
from tests.support.world import write


class Setup(Scene):
    """The settings hold a key, so none may be torn, and `schedule remove` must give each back."""

    def arrange(self):
        self.chat("c")
        self.claude.chat("claude")
        GeminiHome(self.world.home).chat("gemini")
        write(self.claude.root / "settings.json", {"env": {"KEY": "sk-canary"}, "cleanupPeriodDays": 20})
        write(self.world.home / ".gemini/settings.json", {"general": {"vimMode": True}})
        write(self.world.home / ".cursor/hooks.json", {"version": 1})
        return ["setup", "--yes"]

    def is_done(self):
        return super().is_done() and self.world.json("status")["schedule"]["installed"]

    def recover(self, notices, choice):
        for name in (".claude/settings.json", ".cursor/hooks.json", ".gemini/settings.json"):
            assert json.loads(self.state()[name]).keys() >= json.loads(self.before[name]).keys()
        if choice % 2:
            self._assert_removes()
        self.world.run(*self.command)
        assert self.is_done()
        self._assert_removes()

    def _assert_removes(self):
        self.world.run("schedule", "remove")
        assert (self.state(), self.world.json("schedule", "status", code=None)["installed"]) == (
            self.before,
            False,
        )


class InstallExtension(Scene):
    """The editor's command line keeps the file that it is given."""

    def arrange(self):
        self.chat("c")
        self.save()
        editor = write(self.programs / "code", '#!/bin/sh\nexec /bin/cp "$2" "$0.vsix"\n')
        editor.chmod(0o755)
        return ["extension", "install", "--editor", editor]

    def is_done(self):
        with zipfile.ZipFile(self.programs / "code.vsix") as vsix:
            return vsix.testzip() is None and "extension/launch.json" in vsix.namelist()

    def recover(self, notices, choice):
        assert not (self.programs / "code.vsix").exists() or self.is_done()
        super().recover(notices, choice)
        assert self.is_done()
