from tests.support.chat_logs import CopilotCliHome

HOMES = {"any": CopilotCliHome}
