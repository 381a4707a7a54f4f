"""The fuzz targets, on seeded changes of their inputs. `fuzz/run.py` runs them under atheris."""

import pytest

from fuzz.mutation import mutate_bytes, mutate_json
from fuzz.target import all_targets
from tests.support.effort import rounds

TARGETS = all_targets()


@pytest.mark.parametrize(
    "numbers",
    [range(20), pytest.param(range(20, rounds(200, 3000)), marks=pytest.mark.slow)],
    ids=["few", "more"],
)
@pytest.mark.parametrize("name", TARGETS)
def test_a_parser_takes_any_bytes(name, numbers):
    target = TARGETS[name]
    seeds = target.seeds()
    for data in (b"", *seeds):
        target.check(data)
    for number in numbers:
        data = seeds[number // 2 % len(seeds)]
        target.check((number % 2 and mutate_json(data, number)) or mutate_bytes(data, number))
