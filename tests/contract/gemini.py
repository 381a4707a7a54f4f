from functools import partial

from tests.support.gemini import GeminiHome

HOMES = {"log": GeminiHome}
SLOW_HOMES = {"json": partial(GeminiHome, suffix=".json")}
