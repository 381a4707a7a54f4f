"""How long the seeded tests go on, and which moments they choose."""

import os
import random

SOAK = "SOAK_TESTS"
"""`pytest --soak` sets this variable, to ask for the long versions."""
SEED = "SAMPLE_SEED"
"""`pytest --sample` puts its seed in this variable."""


def rounds(quick, long):
    return long if os.environ.get(SOAK) else quick


def chance_for(name):
    """Return a generator that repeats for one name and one `--sample` seed, and differs for another seed."""
    return random.Random(os.environ.get(SEED, "") + name)
