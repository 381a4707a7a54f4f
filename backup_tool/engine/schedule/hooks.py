"""Adds and removes the end-of-chat hooks in the apps' settings files, and keeps all else there."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from backup_tool.engine.context import Context, select_apps
from backup_tool.system import durable, jsontext
from backup_tool.system.jsontext import Json
from backup_tool.system.schedulers.scheduler import JobFile
from backup_tool.toolkit.fields import as_text, object_at


def additions(context: Context, command: Sequence[str], warnings: list[str]) -> Iterator[JobFile]:
    """Yield each installed app's settings with a hook that runs `command`, in place of any earlier one."""
    for hook in (app.hook(context.machine, command) for app in select_apps() if app.hook):
        if hook is None or not hook.settings.parent.is_dir():
            continue
        if (settings := _read(hook.settings, warnings)) is not None:
            settings = hook.defaults | _without_ours(settings)
            settings.setdefault("hooks", {}).setdefault(hook.event, []).append(hook.entry)
            yield _edit(hook.settings, settings)


def removals(paths: Iterable[Path], warnings: list[str]) -> Iterator[JobFile]:
    """Yield, without chatbak's hook, each of these settings files that has it."""
    for path in paths:
        if (settings := _read(path, warnings)) and (rest := _without_ours(settings)) != settings:
            yield _edit(path, rest)


def write(edit: JobFile) -> None:
    assert edit.path
    target = Path(os.path.realpath(edit.path))  # it may be a link into a folder of dotfiles
    mode = target.stat().st_mode if target.exists() else 0o600
    durable.write_file(target, edit.text.encode("utf-8", "backslashreplace"))
    durable.set_metadata(target, mode, None)


def _edit(path: Path, settings: Json) -> JobFile:
    return JobFile(path, json.dumps(settings, indent=2, ensure_ascii=False) + "\n")


def _read(path: Path, warnings: list[str]) -> Json | None:
    try:
        data = path.read_bytes() if os.path.lexists(path) else b""
        settings = jsontext.loads_exactly(data) if data.strip() else {}
    except (OSError, ValueError):
        settings = None
    events = settings.get("hooks", {}) if isinstance(settings, dict) else None
    if isinstance(events, dict) and all(isinstance(entries, list) for entries in events.values()):
        return object_at(settings)
    warnings.append(f"{path} cannot be read as settings, so its hooks are left as they are.")
    return None


def _without_ours(settings: Json) -> Json:
    """Return settings without chatbak's hooks, and without the lists and objects that held only those."""
    events = {}
    for event, entries in settings.get("hooks", {}).items():
        if (others := _others(entries)) or not entries:
            events[event] = others
    if events or settings.get("hooks") == {}:
        return settings | {"hooks": events}
    return {name: value for name, value in settings.items() if name != "hooks"}


def _others(entries: list[Any]) -> list[Any]:
    """Return the entries that are not chatbak's. One can be a group that also has the user's own hooks."""
    others = []
    for entry in entries:
        if isinstance(entry, dict) and isinstance(entry.get("hooks"), list) and entry["hooks"]:
            if inner := _others(entry["hooks"]):
                others.append(entry | {"hooks": inner})
        elif not ("backup_tool" in as_text(entry) and "--hook" in as_text(entry)):
            others.append(entry)
    return others
