import pytest

from tests.engine.offsite.conftest import remote
from tests.support.archives import decoded
from tests.support.canaries import written_bytes
from tests.support.secrets import GITHUB

__all__ = ["remote"]
WITH_KEY = f"Deploy it with {GITHUB} please"
MASKED = f"Deploy it with {'*~' * 20} please"
PRIVATE = "The merger with Initech closes on Friday", "Initech stays between us"


@pytest.fixture
def drive(world):
    """A destination that is not encrypted, so that its bytes can be searched."""
    return world.folder / "drive"


def holders(world, *canaries):
    """Return the packs' frames, caches and other files of chatbak's that hold any canary, in any form."""
    found = ((name, decoded(data)) for name, data in written_bytes(world).items())
    return [name for name, data in found if any(canary.encode() in data for canary in canaries)]


def secret_id(world, value=GITHUB, *options):
    listed = world.json("secrets", *options)["secrets"]
    (found,) = (secret["id"] for secret in listed if secret["preview"].endswith(value[-4:]))
    return found


def erase(world, *args, code=0):
    return world.json("erase", "--yes", *args, code=code)


def ids(world, *options):
    return [snapshot["id"] for snapshot in world.json("snapshots", *options)["snapshots"]]
