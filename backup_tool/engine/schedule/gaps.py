"""What backups that are otherwise in order do not cover."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from backup_tool.apps.registry import APPS
from backup_tool.engine.context import select_apps
from backup_tool.engine.history.history import History
from backup_tool.engine.history.survey import Survey
from backup_tool.engine.schedule.troubles import Trouble
from backup_tool.engine.views.live import scan
from backup_tool.engine.views.not_understood import (
    NotUnderstood,
    describe,
    describe_too_large,
    find_unknown,
    not_understood_in,
    of_new_kinds,
    recorded_in,
)
from backup_tool.system.jsontext import Json


@dataclass(frozen=True)
class Gap:
    """Data of which `status` cannot say that its chats are safe, although nothing has failed."""

    kind: Literal["not-understood", "no-snapshot", "erased-in-use"]
    tool: str
    message: str
    stores: tuple[NotUnderstood, ...] = ()

    def to_json(self) -> Json:
        return vars(self) | {"stores": [store.to_json() for store in self.stores]}


def gaps_in(history: History, survey: Survey) -> Iterator[Gap | Trouble]:
    """Yield what is on disk now that no reader understands, and the stores that are too large to collect."""
    home = history.context.machine.home
    for tool, trees in survey.trees.items():
        yield from _erased_but_in_use(survey, tool)
        last = next((m.tools[tool] for m in history.covering(tool) if not m.is_imported), None)
        unknown = find_unknown(trees, trees, last)
        yield from (Trouble("failing", message) for message in describe_too_large(tool, home, unknown))
        if found := not_understood_in(home, survey.not_understood.get(tool, ()), unknown):
            is_saved = not of_new_kinds(found, than=recorded_in(home, last))
            yield Gap("not-understood", tool, describe(APPS[tool], found, is_saved=is_saved), tuple(found))


def _erased_but_in_use(survey: Survey, tool: str) -> Iterator[Gap]:
    """Yield the erased chats that have had a message since, which no snapshot will hold."""
    erasures = survey.withheld.exclusions.erasures
    erased = {key.id: each.created for each in erasures for key in each.chats if key.tool == tool}
    for chat in survey.all_chats.get(tool, ()):
        if chat.id in erased and (chat.updated or 0) > erased[chat.id]:
            message = (
                f"{chat.key} was erased, but is still in use. It is not backed up, so go on in a new chat."
            )
            yield Gap("erased-in-use", tool, message)


def apps_without_a_snapshot(history: History) -> Iterator[Gap]:
    """Yield the apps that have files to collect, and that the configuration does not leave out."""
    context = history.context
    for app in select_apps(context.config.tools):
        is_new = not any(app.name in manifest.tools for manifest in history.own)
        if is_new and any(tree.files or tree.too_large for tree in scan(context, app, {})):
            yield Gap("no-snapshot", app.name, f"{app.title} has no snapshot yet. Run `chatbak snapshot`.")


def verdict(*, has_problems: bool, has_gaps: bool) -> str:
    if has_problems:
        return "Backups need attention."
    return "Backups work, but do not cover everything." if has_gaps else "Backups are in order."
