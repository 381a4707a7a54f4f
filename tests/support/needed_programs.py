import os
import shutil

import pytest


def installed(name):
    """The path of a program that a test needs. Without it the test is skipped, or in CI fails."""
    if not (path := shutil.which(name)):
        (pytest.fail if os.environ.get("REQUIRE_SHARED") else pytest.skip)(f"needs {name}")
    return path
