import os
from unittest import mock

import pytest


@pytest.fixture(autouse=True)
def nothing_real(programs):
    with mock.patch.dict(os.environ):  # a run sets the variables that its schedule remembers
        yield
