import pytest

from backup_tool.system.git import clone_around, remote_of
from tests.support.world import write


@pytest.mark.parametrize(
    "url",
    [
        "https://example.com/team/api.git",
        "https://ada:p@ss@Example.com:8443/team/api/",
        "ssh://git@example.com:22/team/api",
        "git@example.com:team/api.git",
        '"example.com:/team/api"',
    ],
)
def test_every_spelling_of_a_remote_is_the_same(tmp_path, url):
    config = (
        f'\ufeff[remote "fork"]\r\n\turl = other\r\n[remote "origin"]\r\n\tfetch = x\r\n\turl = {url}\r\n'
    )
    write(tmp_path / ".git/config", config)
    assert remote_of(tmp_path) == "example.com/team/api"


def test_a_linked_work_tree_has_the_remote_of_its_clone(tmp_path):
    write(tmp_path / "main/.git/config", '[remote "upstream"]\n\turl = git@example.com:api\n')
    write(tmp_path / "main/.git/worktrees/fix/commondir", "../..\n")
    write(tmp_path / "fix/.git", f"gitdir: {tmp_path}/main/.git/worktrees/fix\n")
    (tmp_path / "fix/src").mkdir()
    assert clone_around(str(tmp_path / "fix/src")) == tmp_path / "fix"
    assert remote_of(tmp_path / "fix") == "example.com/api"


@pytest.mark.parametrize("config", [b"", b"\xff\0[remote", b'[remote "origin"]\n[x]\nurl = y'])
def test_a_clone_without_a_readable_remote_has_none(tmp_path, config):
    write(tmp_path / ".git/config", config)
    assert remote_of(tmp_path) is None
