"""The reader that the page on stored formats prints, run as a user without chatbak would."""

import re
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

from backup_tool.repo.lock import Access
from backup_tool.repo.repository import Repository
from tests.support.world import PROJECT, dump, write


@pytest.fixture
def extract(world):
    page = (PROJECT / "docs/internals/repository-format.md").read_text(encoding="utf-8")
    (source,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert "backup_tool" not in source
    script = write(world.folder / "reader.py", source)

    def run(repository, snapshot, name):
        command = [sys.executable, "-I", script, repository, snapshot, name, "out"]
        printed = subprocess.check_output(command, cwd=world.folder, text=True)
        return [world.folder / line for line in printed.splitlines()]

    return run


def test_it_restores_files(world, cursor, extract):
    cursor.chat("c")
    world.snapshot()
    cursor.say("c", "so that the file has spans in two packs")
    snapshot = world.snapshot()["id"]
    for path, content in ((cursor.database, dump), (cursor.transcript("c"), Path.read_bytes)):
        (out,) = extract(world.repo, snapshot, path.relative_to(world.home).as_posix())
        assert content(out) == content(path)


@pytest.mark.slow
@pytest.mark.parametrize("example", ["repository-1-erased", "repository-2", "repository-2-quick"])
def test_it_gives_every_stored_version_in_erased_reduced_and_quick_snapshots(world, extract, example):
    shutil.copytree(PROJECT / "fixtures" / example, world.repo)
    with Repository.open(world.repo, world.folder / "cache", Access.READ) as repository:
        for manifest in repository.manifests:
            expected = defaultdict(list)
            for entry in (entry for tool in manifest.tools.values() for entry in repository.files(tool)):
                name = f"{entry.root}/{entry.path}".removesuffix(".chatbak-rows")
                expected[name].append(repository.reader.read(entry.blob))
            assert expected
            for name, versions in expected.items():
                assert [out.read_bytes() for out in extract(world.repo, manifest.id, name)] == versions
