"""How long the seeded tests go on. `pytest --soak` asks for their long versions."""

import os

SOAK = "SOAK_TESTS"


def rounds(quick, long):
    return long if os.environ.get(SOAK) else quick
