import pytest

from backup_tool.system.second_process import second_process

pytestmark = pytest.mark.slow


def test_values_of_any_size_come_in_order_until_the_work_fails():
    sizes = [0, 40 << 20, 1, -1, 1]
    with second_process(map, bytes, sizes) as values:
        assert list(map(len, values)) == sizes[:3]
