"""The apps that chatbak knows."""

from backup_tool.apps.app import App
from backup_tool.apps.claude_code.app import ClaudeCode
from backup_tool.apps.codex.app import Codex
from backup_tool.apps.cursor.cli import CursorCli
from backup_tool.apps.cursor.editor import Cursor
from backup_tool.apps.kiro.app import Kiro

APPS: dict[str, App] = {app.name: app for app in (Cursor(), CursorCli(), ClaudeCode(), Codex())}
