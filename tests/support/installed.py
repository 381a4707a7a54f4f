import os
import shutil

import pytest


def installed(*names):
    """The first of these programs that is there."""
    give_up = pytest.fail if os.environ.get("REQUIRE_SHARED") else pytest.skip
    return next(filter(None, map(shutil.which, names)), None) or give_up(f"needs {' or '.join(names)}")
