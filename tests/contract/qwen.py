from tests.support.chat_logs import QwenHome

HOMES = {"any": QwenHome}
