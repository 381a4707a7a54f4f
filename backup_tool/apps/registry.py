"""The apps that chatbak knows."""

from backup_tool.apps.antigravity.app import Antigravity
from backup_tool.apps.app import App
from backup_tool.apps.cursor.cli import CursorCli
from backup_tool.apps.cursor.editor import Cursor
from backup_tool.apps.zed.app import Zed

APPS: dict[str, App] = {app.name: app for app in (Cursor(), CursorCli(), Zed(), Antigravity())}
