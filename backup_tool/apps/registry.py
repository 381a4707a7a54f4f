"""The apps that chatbak knows."""

from backup_tool.apps.antigravity.app import Antigravity
from backup_tool.apps.app import App
from backup_tool.apps.claude_code.app import ClaudeCode
from backup_tool.apps.cline.app import Cline
from backup_tool.apps.codex.app import Codex
from backup_tool.apps.cursor.cli import CursorCli
from backup_tool.apps.cursor.editor import Cursor
from backup_tool.apps.kiro.app import Kiro
from backup_tool.apps.zed.app import Zed

_ALL = (
    Cursor(),
    CursorCli(),
    ClaudeCode(),
    Codex(),
    Cline(),
    Zed(),
    Kiro(),
    Antigravity(),
)
APPS: dict[str, App] = {app.name: app for app in _ALL}
