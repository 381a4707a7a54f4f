"""Erases from undo journals, so that `undo` still takes back all else and leaves an erased chat alone."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from backup_tool.engine.erase.snapshots import Findings
from backup_tool.engine.privacy.erased_values import ErasedValues
from backup_tool.engine.privacy.exclusions import Exclusions
from backup_tool.engine.privacy.owners import Owners
from backup_tool.engine.privacy.projects import Projects
from backup_tool.engine.privacy.shared_files import SharedFile
from backup_tool.engine.write.journal import Journal
from backup_tool.repo.blob import Blob
from backup_tool.repo.reader import Reader
from backup_tool.repo.writer import Writer
from backup_tool.sqlite.rows import row_from_json, row_to_json
from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json
from backup_tool.toolkit.json_list import JsonList, ListEdit

_NO_DIGEST = "erased"
"""No file or row has this digest. So `undo` never writes back a whole one, and goes by a list's entries."""


class JournalEraser:
    """Rewrites journals, by what has been found in the snapshots."""

    def __init__(
        self,
        reader: Reader,
        writer: Writer,
        values: ErasedValues,
        findings: Findings,
        exclusions: Exclusions,
        mask_file: Callable[[Blob], Blob],
    ) -> None:
        self._reader, self._writer, self._values = reader, writer, values
        self._chats, self._dropped, self._edited = findings.chats, findings.dropped, findings.edited
        self._exclusions, self._mask_file = exclusions, mask_file

    def erased(self, journal: Journal) -> Json:
        """Return a journal's members without the erased text. They are equal if it held none."""
        steps, numbers = list[Json](), dict[int, int]()
        projects = Projects(digests=self._exclusions.projects_at(journal.created))
        for number, step in enumerate(journal.steps(self._reader)):
            is_dropped = (step["tool"], step["root"], step["path"]) in self._dropped
            if not (is_dropped or (step["tool"], step["owner"]) in self._chats):
                numbers[number] = len(steps)
                steps.append(self._step(step, projects))
        rows = (
            self._row(row | {"step": numbers[row["step"]]}, steps[numbers[row["step"]]]["tool"])
            for row in self._reader.records(journal.table("rows"))
            if row["step"] in numbers
        )
        tables = {
            "steps": self._writer.store_records(steps),
            "rows": self._writer.store_records(filter(None, rows)),
        }
        changed = {
            name: blob for name, blob in tables.items() if blob.digest != journal.fields[name]["digest"]
        }
        return journal.fields | {name: blob.to_json() for name, blob in changed.items()}

    def _step(self, step: Json, projects: Projects) -> Json:
        ids = self._ids(step["tool"])
        if "list_edit" in step:
            edit = _without_owners(step["list_edit"], ids)
            entries = {name: pair for name, pair in step["entries"].items() if name in edit["owners"]}
            if edit != step["list_edit"]:
                step |= {"list_edit": edit, "entries": entries, "after": _NO_DIGEST}
        if "before" in step:
            before = Blob.from_json(step["before"])
            if step["owner"] is None and (
                self._names_any(self._lines(before), ids) or self._has_entries_of(projects, step, before)
            ):
                del step["before"]
                step["after"] = _NO_DIGEST
            else:
                step["before"] = self._mask_file(before).to_json()
        if "entries" in step and self._values:
            step["entries"] = jsontext.loads(self._values.record(jsontext.dumps(step["entries"])))
        return step

    def _has_entries_of(self, projects: Projects, step: Json, blob: Blob) -> bool:
        """Say whether a shared file, such as a prompt history, has a project's entries by folder alone."""
        if not (projects and (step["tool"], step["root"], step["path"]) in self._edited):
            return False
        with self._reader.open(blob) as stream:
            return SharedFile(step["path"], stream, Owners(set(), set(), projects)).holds_any()

    def _row(self, record: Json, tool: str) -> Json | None:
        ids = self._ids(tool)
        if record["owner"] in ids:
            return None
        for name in ("match", "before", "written"):
            if record.get(name) and self._values:
                record[name] = row_to_json(self._values.row(row_from_json(record[name])))
        if "list_edit" in record:
            return _list_row_without(record, ids)
        before = row_from_json(record["before"] or {}).values()
        if record["owner"] is None and self._names_any((c for c in before if isinstance(c, bytes)), ids):
            return None
        return record

    def _ids(self, tool: str) -> set[str]:
        return {key.id for key in self._chats if key.tool == tool}

    def _lines(self, blob: Blob) -> Iterator[bytes]:
        with self._reader.open(blob) as stream:
            yield from stream

    def _names_any(self, texts: Iterable[bytes], ids: set[str]) -> bool:
        names = [each.encode("utf-8", "surrogatepass") for each in ids]
        return bool(names) and any(name in text for text in texts for name in names)


def _without_owners(edit: Json, ids: set[str]) -> Json:
    return edit | {"owners": {entry: owner for entry, owner in edit["owners"].items() if owner not in ids}}


def _list_row_without(record: Json, ids: set[str]) -> Json:
    """Return the record of a list in a row, in which both versions have only the entries that it wrote."""
    text = jsontext.dumps(record)
    rows = [row_from_json(record[name] or {}).get("value") for name in ("before", "written")]
    if not any(each.encode() in data for each in ids for data in (text, *rows) if isinstance(data, bytes)):
        return record
    edit = _without_owners(record["list_edit"], ids)
    shape = ListEdit.from_json(edit).shape
    for name, value in zip(("before", "written"), rows, strict=True):
        if isinstance(value, bytes):
            kept = JsonList(None, shape)
            with suppress(ValueError):
                whole = JsonList(value, shape)
                for entry_id, owner in edit["owners"].items():
                    kept.set(entry_id, whole.get(entry_id), owner)
            record[name] = record[name] | row_to_json({"value": type(value)(kept.dump())})
    return record | {"list_edit": edit, "after": _NO_DIGEST}
