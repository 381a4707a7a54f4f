from tests.support.chat_logs import PiHome

HOMES = {"any": PiHome}
