from functools import partial

from tests.support.gemini import GeminiHome

HOMES = {"log": GeminiHome, "json": partial(GeminiHome, suffix=".json")}
