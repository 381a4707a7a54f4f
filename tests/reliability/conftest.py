import os
import shutil
from dataclasses import replace

import pytest

from backup_tool.system.machine import Machine
from tests.support.first_release import first_release

__all__ = ["first_release"]


@pytest.fixture
def stage(world, tmp_path_factory, monkeypatch):
    """Sets a scene up. Errors become messages, and temporary files go where leftovers are looked for."""
    spare, detect = tmp_path_factory.mktemp("spare"), Machine.detect
    (world.folder / "tmp").mkdir()
    monkeypatch.delenv("CHATBAK_DEBUG")
    monkeypatch.setenv("CHATBAK_PASSPHRASE", "")
    monkeypatch.setenv("PATH", f"{spare / 'programs'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("TMPDIR", str(world.folder / "tmp"))
    monkeypatch.setattr("tempfile.tempdir", None)
    monkeypatch.setattr("backup_tool.system.storage.storage.RETRY_DELAYS", (0,))

    def set_up(scene, ballast=0, *, sees_processes=False):
        if not sees_processes:  # listing them would take half of the time
            monkeypatch.setattr(Machine, "detect", lambda home=None: replace(detect(home), processes=list))
        return scene(world, spare, ballast)

    yield set_up
    shutil.rmtree(spare)
