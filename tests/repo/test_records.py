"""Typed records, and that they are stored as the first release stored them."""

from dataclasses import dataclass
from pathlib import Path

import pytest

from backup_tool.errors import RepositoryDamaged
from backup_tool.repo.blob import Blob
from backup_tool.repo.documents import read_document, read_record, write_document, write_record
from backup_tool.repo.manifest import Manifest
from backup_tool.system import records


@dataclass
class Names:
    by_folder: dict[str, set[str]]
    count: records.Count = 0


def test_undecodable_file_names_survive_and_sets_are_sorted(tmp_path):
    names = Names({"caf\udce9": {"b\udc80", "a", "c"}})
    write_record(tmp_path / "names.json", names)
    assert read_document(tmp_path / "names.json")["by_folder"] == {"caf\udce9": ["a", "b\udc80", "c"]}
    assert read_record(Names, tmp_path / "names.json") == names


@pytest.mark.parametrize("count", [-1, "1", 1.5, True, None, 1 << 63])
def test_a_field_of_the_wrong_type_is_damage_and_is_named(tmp_path, count):
    write_document(tmp_path / "names.json", {"by_folder": {}, "count": count})
    with pytest.raises(RepositoryDamaged, match=r"names\.json is damaged: .*count"):
        read_record(Names, tmp_path / "names.json")


def test_a_blob_with_half_a_span_is_refused():
    with pytest.raises(records.InvalidRecord, match="span"):
        records.decode(Blob, {"size": 1, "digest": "", "spans": "eA=="})


def test_a_frozen_manifest_is_written_back_with_every_field_unchanged(tmp_path):
    def require_within(old, new):
        if isinstance(old, dict):
            for name, value in old.items():
                require_within(value, new[name])
        else:
            assert new == old

    paths = list((Path(__file__).parents[2] / "fixtures").glob("*/snapshots/*.json"))
    assert paths
    for path in paths:
        stored = read_document(path)
        write_document(copy := tmp_path / "snapshots" / path.name, Manifest.from_json(stored).to_json())
        require_within(stored | {"format": 2}, read_document(copy))
