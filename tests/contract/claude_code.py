from functools import partial

from tests.support.claude_code import AgentSessions, ClaudeHome

HOMES = {"any": ClaudeHome, "desktop-macos": AgentSessions}
SLOW_HOMES = {"desktop-windows-agent": partial(AgentSessions, data="AppData/Roaming/Claude", below="agent")}
