"""Stops the apps from deleting old chats, and keeps a record by which that can be taken back."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from backup_tool.engine.backup.snapshot import SnapshotOptions, take_snapshot
from backup_tool.engine.context import Context, select_apps
from backup_tool.engine.history.history import History
from backup_tool.engine.schedule.settings_files import edit_settings
from backup_tool.errors import ChatbakError, NoSources, RepositoryDamaged
from backup_tool.model.app import App
from backup_tool.model.chat import Chat
from backup_tool.model.stores import Root
from backup_tool.repo.documents import read_record, write_record
from backup_tool.repo.lock import Access
from backup_tool.system import durable
from backup_tool.system.json_editor import JsonEditor
from backup_tool.system.plaintext import count, in_words
from backup_tool.system.times import DAY_MS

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

    return edit_settings(path, change, warnings, dry_run=dry_run, allows_comments=switch.allows_comments)


def put_back(context: Context, warnings: list[str]) -> list[str]:
    """Take back each edit that the user has not changed since, and return a note on what follows.

    The apps then delete the chats that have grown old meanwhile, so a snapshot comes first.
    """
    if not (edits := _read_edits(context, warnings)):
        return []
    try:
        saved = _save_chats(context)
    except ChatbakError as error:
        settings = in_words([f"`{'.'.join(edit.keys)}` in {edit.file}" for edit in edits])
        warnings.append(
            f"The age limits stay lifted, as old chats could not be saved first. {error.message} "
            f"Run this again once `chatbak snapshot` works, or remove {settings}."
        )
        return []
    limited_already = [root for _, root, _ in in_force(context)]
    failed = [edit for edit in edits if not edit_settings(Path(edit.file), partial(_undo, edit), warnings)]
    if failed:
        write_record(_record_path(context), _Record(failed))
    else:
        durable.remove(_record_path(context))
    back = (limit for limit in in_force(context) if limit[1] not in limited_already)
    return [_describe(app, root, days, saved, context.machine.now_ms()) for app, root, days in back]


def _save_chats(context: Context) -> list[Chat]:
    """Take a snapshot of the apps that have an age limit, and return their chats."""
    apps = [app for app in select_apps(context.config.tools) if app.cleanup and app.cleanup.off_switch]
    try:
        taken = take_snapshot(context, SnapshotOptions(apps, if_open="live"), may_create=False)
    except NoSources:
        return []
    if taken.partial or taken.manifest is None:
        raise ChatbakError(" ".join(taken.warnings))
    with context.repository(Access.READ) as repository:
        history = History(context, repository)
        return list(history.inventory(taken.manifest, taken.manifest.tools).chats.values())


def _undo(edit: _Edit, settings: JsonEditor) -> None:
    if settings.get(edit.keys) == edit.value:
        if edit.before is None:
            settings.remove(edit.keys)
        else:
            settings.set(edit.keys, edit.before)


def _describe(app: App, root: Root, days: int, saved: list[Chat], now: int) -> str:
    own = (chat for chat in saved if (chat.tool, chat.store.root) == (app.name, root.key) and not chat.parent)
    note = f"{app.title} deletes old chats again, after {count(days, 'day')}."
    if old := sum(now - (chat.ages_from or now) > days * DAY_MS for chat in own):
        note += f" It will soon delete {count(old, 'chat')} over that age, which a new snapshot holds."
    return f"{note} {app.cleanup.advice}" if old and app.cleanup else note


def _read_edits(context: Context, warnings: list[str]) -> list[_Edit]:
    try:
        return read_record(_Record, _record_path(context)).edits if _record_path(context).exists() else []
    except RepositoryDamaged as error:
        warnings.append(f"{error.message} Earlier edits to the apps' age limits cannot be taken back.")
        return []


def _record_path(context: Context) -> Path:
    return context.schedule_path.with_name("app-settings.json")
