"""Keeps the watch, by which a quick snapshot passes over the apps in which nothing has changed."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from backup_tool.engine.context import Context, select_apps
from backup_tool.engine.views.live import LiveTree, stamps_of
from backup_tool.engine.views.roots import scan_settings
from backup_tool.model.app import App
from backup_tool.system.watch import Stamps, Watch, stamp_of


class Watcher:
    """The watch over one snapshot's run. Unless it `trusts_the_last` one, every app counts as changed."""

    def __init__(self, context: Context, *, trusts_the_last: bool) -> None:
        self._context, now = context, context.machine.now_ms()
        self._apps = select_apps(context.config.tools)
        settings = scan_settings(context, self._apps)
        self._watch = Watch.load(context.watch_path) if trusts_the_last else Watch()
        if self._watch.settings != settings or not self._watch.is_valid(now):
            self._watch = Watch(now, settings)

    def changed_among(self, apps: Iterable[App]) -> list[App]:
        known = self._watch.apps
        return [app for app in apps if not (app.name in known and known[app.name].still_hold())]

    def save(self, scanned: dict[str, list[LiveTree]]) -> None:
        """Record the trees of the apps that were scanned. Call this once all of that is committed."""
        context = self._context
        # The apps that were just used come first, as they are the likeliest to end the next check early.
        apps = {tool: stamps_of(trees) for tool, trees in scanned.items()}
        apps |= {tool: stamps for tool, stamps in self._watch.apps.items() if tool not in apps}
        if scanned and all(app.name in apps for app in self._apps):
            documents = (context.repo_path / folder for folder in ("snapshots", "erasures"))
            paths = context.config_path, context.schedule_path, *documents
            with suppress(OSError):  # without a watch, the next run scans everything
                own = Stamps({str(path): stamp_of(path) for path in paths})
                replace(self._watch, own=own, apps=apps).save(context.watch_path)
