"""The real embedding model, downloaded once into the project's `.models` folder."""

import os
import subprocess
import tempfile
from functools import cache

from tests.support.world import COMMAND, PROJECT

_CACHE = PROJECT / ".models"


@cache
def model_folder():
    def find():
        return next(_CACHE.glob("hub/*/snapshots/*/tokenizer.json"), None)

    if not find():
        with tempfile.TemporaryDirectory() as home:
            command = [*COMMAND, "search", "--semantic", "anything", "--home", home, "--repo", f"{home}/repo"]
            subprocess.run(command, env=os.environ | {"HF_HOME": str(_CACHE)}, check=True)
    return find().parent


def use_model(world):
    world.run("config", "set", "search.model", model_folder())
