"""Runs the other tests on Windows Python, under Wine."""

import pytest

from tests.support.installed import installed
from tests.support.world import linux_only
from tests.windows import wine

pytestmark = [linux_only, pytest.mark.clients]


@pytest.fixture
def run_tests(tmp_path):
    installed("wine")

    def run(*args, **variables):
        options = [
            "-q",
            "-rf",
            "--tb=short",
            "-o",
            "cache_dir=C:/cache",
            "--basetemp=C:/tests",
        ]  # keeps paths short
        assert wine.run("-m", "pytest", *options, *args, folder=tmp_path, **variables) == 0

    return run


@pytest.mark.always
def test_from_end_to_end(run_tests):
    run_tests("-n0", "tests/windows/test_journey.py", "tests/windows/test_habits.py")


@pytest.mark.full
def test_with_codex(run_tests):
    run_tests("-n0", "-m", "clients", "tests/windows/test_codex.py", WINDOWS_CODEX=wine.install_codex())


@pytest.mark.full
def test_the_quick_suite(run_tests):
    run_tests()
