import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from backup_tool.engine.offsite.keys import key_file_of
from backup_tool.system import age
from tests.support.world import PROJECT, write

FROZEN = PROJECT / "fixtures/destination-1"
PASSPHRASE = "an example passphrase"


@dataclass
class Remote:
    path: Path
    key: str

    def __str__(self):
        return str(self.path)

    def objects(self, kind):
        return sorted(self.path.glob(f"parts/*/{kind}/**/*.age"))


@pytest.fixture(autouse=True)
def no_proxy_and_no_waiting(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr("backup_tool.system.storage.storage.RETRY_DELAYS", (0.01, 0.02, 0.04))


@pytest.fixture
def remote(world, monkeypatch):
    """A destination that has a key. It is opened by the recovery key, as a passphrase takes seconds."""
    key = age.new_secret_key()
    write(world.folder / "spare drive" / key_file_of(age.public_key_of(key)), "a locked key")
    monkeypatch.setenv("CHATBAK_PASSPHRASE", key)
    return Remote(world.folder / "spare drive", key)


def lose_the_laptop(world):
    world.wipe()
    shutil.rmtree(world.repo)
    shutil.rmtree(Path.home())
    Path.home().mkdir()


def flip(path, offset=None):
    data = bytearray(path.read_bytes())
    data[len(data) // 2 if offset is None else offset] ^= 1
    path.write_bytes(data)


def ids(world, *args):
    return [snapshot["id"] for snapshot in world.json("snapshots", *args)["snapshots"]]


def noise(size):
    return os.urandom(size // 2).hex()
