"""Stops the apps from deleting old chats, and keeps a record by which that can be taken back."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from backup_tool.engine.context import Context, select_apps
from backup_tool.engine.schedule.settings_files import edit_settings
from backup_tool.errors import RepositoryDamaged
from backup_tool.model.app import App
from backup_tool.model.stores import Root
from backup_tool.repo.documents import read_record, write_record
from backup_tool.system import durable
from backup_tool.system.json_editor import JsonEditor

_LONG_ENOUGH_DAYS = 3650


@dataclass(frozen=True)
class _Edit:
    """One setting that was changed. Only numbers and booleans are recorded, so never a credential."""

    file: str
    keys: tuple[str, ...]
    value: bool | int
    before: bool | int | float | None
    """None if it was not set."""


@dataclass(frozen=True)
class _Record:
    edits: list[_Edit] = field(default_factory=list)


def in_force(context: Context) -> Iterator[tuple[App, Root, int]]:
    """Yield each folder from which its app deletes old chats, with the limit in days, if it can be lifted."""
    for app in select_apps(context.config.tools):
        if app.cleanup and app.cleanup.off_switch:
            for root in context.roots(app):
                is_ours = root.role != "extra" and root.other_home in (None, context.machine.home)
                days = app.cleanup.age_limit_days(root) if is_ours and root.path.is_dir() else None
                if days and days < _LONG_ENOUGH_DAYS:
                    yield app, root, days


def lift(context: Context, app: App, root: Root, warnings: list[str], *, dry_run: bool) -> bool:
    """Change the app's setting, and say whether that worked."""
    assert app.cleanup
    assert app.cleanup.off_switch
    switch = app.cleanup.off_switch
    path = root.path / switch.file

    def change(settings: JsonEditor) -> None:
        before = settings.get(switch.keys)
        if not isinstance(before, int | float | None):
            raise ValueError(f"`{'.'.join(switch.keys)}` has an unexpected type")
        settings.set(switch.keys, switch.value)
        if not dry_run:  # before the file is written, so that no edit is ever without its record
            edits = [edit for edit in _read_edits(context, warnings) if edit.file != str(path)]
            edits.append(_Edit(str(path), switch.keys, switch.value, before))
            write_record(_record_path(context), _Record(edits))

    return bool(
        edit_settings(path, change, warnings, dry_run=dry_run, allows_comments=switch.allows_comments)
    )


def put_back(context: Context, warnings: list[str]) -> list[str]:
    """Take back each edit that the user has not changed since, and return the files that were changed."""
    changed: list[str] = []

    def change(edit: _Edit, settings: JsonEditor) -> None:
        if settings.get(edit.keys) == edit.value:
            changed.append(edit.file)
            if edit.before is None:
                settings.remove(edit.keys)
            else:
                settings.set(edit.keys, edit.before)

    edits = _read_edits(context, warnings)
    failed = [edit for edit in edits if not edit_settings(Path(edit.file), partial(change, edit), warnings)]
    if failed:
        write_record(_record_path(context), _Record(failed))
    else:
        durable.remove(_record_path(context))
    return [file for file in changed if all(edit.file != file for edit in failed)]


def _read_edits(context: Context, warnings: list[str]) -> list[_Edit]:
    try:
        return read_record(_Record, _record_path(context)).edits if _record_path(context).exists() else []
    except RepositoryDamaged as error:
        warnings.append(f"{error.message} Earlier edits to the apps' age limits cannot be taken back.")
        return []


def _record_path(context: Context) -> Path:
    return context.schedule_path.with_name("app-settings.json")
