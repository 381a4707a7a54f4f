"""The apps that chatbak knows."""

from backup_tool.apps.antigravity.app import ANTIGRAVITY
from backup_tool.apps.claude_code.app import CLAUDE_CODE
from backup_tool.apps.cline.app import CLINE
from backup_tool.apps.codex.app import CODEX
from backup_tool.apps.copilot.app import COPILOT
from backup_tool.apps.copilot_cli.app import COPILOT_CLI
from backup_tool.apps.cursor.app import CURSOR
from backup_tool.apps.cursor.cli_app import CURSOR_CLI
from backup_tool.apps.files.app import PLAIN_FILES
from backup_tool.apps.gemini.app import GEMINI
from backup_tool.apps.kilo.app import KILO
from backup_tool.apps.kiro.app import KIRO
from backup_tool.apps.opencode.app import OPENCODE
from backup_tool.apps.pi.app import PI
from backup_tool.apps.qwen.app import QWEN
from backup_tool.apps.roo.app import ROO
from backup_tool.apps.windsurf.app import WINDSURF
from backup_tool.apps.zed.app import ZED
from backup_tool.model.app import App

_ALL = (
    CURSOR,
    CURSOR_CLI,
    CLAUDE_CODE,
    CODEX,
    CLINE,
    ZED,
    KIRO,
    ANTIGRAVITY,
    COPILOT,
    GEMINI,
    OPENCODE,
    ROO,
    KILO,
    WINDSURF,
    COPILOT_CLI,
    QWEN,
    PI,
    PLAIN_FILES,
)
APPS: dict[str, App] = {app.name: app for app in _ALL}
