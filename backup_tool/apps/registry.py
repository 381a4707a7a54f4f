"""The apps that chatbak knows."""

from backup_tool.apps.antigravity.app import Antigravity
from backup_tool.apps.claude_code.app import ClaudeCode
from backup_tool.apps.cline.app import Cline
from backup_tool.apps.codex.app import Codex
from backup_tool.apps.copilot.app import Copilot
from backup_tool.apps.cursor.cli import CursorCli
from backup_tool.apps.cursor.editor import Cursor
from backup_tool.apps.files import PlainFiles
from backup_tool.apps.gemini.app import Gemini
from backup_tool.apps.kilo import Kilo
from backup_tool.apps.kiro.app import Kiro
from backup_tool.apps.opencode.app import OpenCode
from backup_tool.apps.roo import Roo
from backup_tool.apps.windsurf.app import Windsurf
from backup_tool.apps.zed.app import Zed
from backup_tool.model.app import App

_ALL = (
    Cursor(),
    CursorCli(),
    ClaudeCode(),
    Codex(),
    Cline(),
    Zed(),
    Kiro(),
    Antigravity(),
    Copilot(),
    Gemini(),
    OpenCode(),
    Roo(),
    Kilo(),
    Windsurf(),
    PlainFiles(),
)
APPS: dict[str, App] = {app.name: app for app in _ALL}
