from tests.support.claude_code import ClaudeHome

HOMES = {"any": ClaudeHome}
