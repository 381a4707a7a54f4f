"""Adds and removes chatbak's hooks in the apps' settings files."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from backup_tool.engine.context import Context, select_apps
from backup_tool.engine.schedule.settings_files import edit_settings
from backup_tool.model.app import App, Hook
from backup_tool.system.json_editor import JsonEditor, Keys
from backup_tool.system.jsontext import Json
from backup_tool.toolkit.fields import as_text
from backup_tool.toolkit.settings import read_settings

_OUR_COMMAND = re.compile(r"\bbackup_tool\W+schedule\W+run\b.*--hook\b")


def add(context: Context, command: Sequence[str], warnings: list[str], *, dry_run: bool) -> tuple[str, ...]:
    """Give each installed app a hook that runs `command`, in place of any earlier one. Return the paths."""
    hooks = (app.hook(context.machine, command) for app in select_apps() if app.hook)
    return tuple(
        str(hook.settings)
        for hook in hooks
        if hook.settings.parent.is_dir()
        and edit_settings(
            hook.settings, partial(_put, hook), warnings, dry_run=dry_run, allows_comments=False
        )
    )


def remove(paths: Iterable[str], warnings: list[str]) -> None:
    for path in paths:
        edit_settings(Path(path), _remove_ours, warnings)


def apps_with_hooks(context: Context) -> Iterator[App]:
    """Yield the apps whose settings, as they are now, have a hook of chatbak's that is not turned off."""
    for app in select_apps(context.config.tools):
        if app.hook:
            hook = app.hook(context.machine, ("",))
            settings = read_settings(hook.settings)
            if any(_ours(settings.get("hooks"), ["hooks"])) and not _is_turned_off(hook, settings):
                yield app


def apps_of(context: Context, paths: Sequence[str]) -> list[App]:
    """Return the apps whose hooks go into these files."""
    apps = select_apps(context.config.tools)
    return [app for app in apps if app.hook and str(app.hook(context.machine, ("",)).settings) in paths]


def _is_turned_off(hook: Hook, settings: Json) -> bool:
    return hook.disabled_by is not None and settings.get(hook.disabled_by) is True


def _put(hook: Hook, settings: JsonEditor) -> None:
    if _is_turned_off(hook, settings.value):
        raise ValueError(f"it sets `{hook.disabled_by}`, so no hook would run")
    for name, value in hook.defaults.items():
        if name not in settings.value:
            settings.set([name], value)
    events = hook.events
    is_there = all(as_text(hook.entry) in as_text(settings.get(["hooks", event])) for event in events)
    if not is_there or len(list(_ours(settings.get(["hooks"]), ["hooks"]))) != len(events):
        _remove_ours(settings)
        for event in events:
            entries = settings.get(["hooks", event])
            settings.set(["hooks", event, len(entries) if isinstance(entries, list) else 0], hook.entry)


def _remove_ours(settings: JsonEditor) -> None:
    while keys := next(_ours(settings.get(["hooks"]), ["hooks"]), None):
        settings.remove(keys)


def _ours(value: Any, keys: Keys) -> Iterator[Keys]:
    """Yield the place of each of chatbak's entries. A group that has the user's hooks too is not one."""
    if isinstance(value, list):
        for position, entry in enumerate(value):
            group = entry.get("hooks") if isinstance(entry, dict) else None
            if isinstance(group, list) and len(group) > 1:
                yield from _ours(group, [*keys, position, "hooks"])
            elif _OUR_COMMAND.search(as_text(entry)):
                yield [*keys, position]
    elif isinstance(value, dict):
        for event, entries in value.items():
            yield from _ours(entries, [*keys, event])
