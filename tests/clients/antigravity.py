"""Drives the engine of Antigravity through Google's SDK. It has no list, and takes a chat by its id."""

import asyncio
import os
import site
from contextlib import asynccontextmanager
from pathlib import Path

from tests.clients.client import PORT, Client
from tests.clients.sandbox import INSTALLED


class Antigravity(Client):
    def __init__(self, *args):
        super().__init__(*args)
        link = Path(self.where["env"]["TMPDIR"], "home")
        link.symlink_to(self.home)  # the engine cuts the path of a database at a #
        self.data = link / ".gemini/antigravity-sdk"  # by default it saves to a temporary folder
        os.environ.update(self.where["env"])
        site.addsitedir(str(INSTALLED / "Antigravity"))

    def say(self, prompt, chat=None):
        async def talk():
            async with self._opened(chat) as agent:
                await (await agent.chat(prompt)).text()
                return agent.conversation_id

        return asyncio.run(talk())

    def shows(self, chats):
        """Return the chats that it can open."""
        from google.antigravity.types import AntigravityConnectionError

        async def can_open(chat):
            try:
                async with self._opened(chat):
                    return True
            except (AntigravityConnectionError, RuntimeError):
                return False

        return [chat for chat in chats if asyncio.run(can_open(chat))]

    def first_prompt(self, chat):
        """Return the first thing that the model is told when a chat goes on, if it goes on at all."""
        self.model.conversations.clear()
        self.say("Go on", chat)
        return next((turns[0].text for turns in self.model.conversations), None)

    @asynccontextmanager
    async def _opened(self, chat):
        from google.antigravity import Agent, LocalOpenAIAgentConfig
        from google.antigravity.hooks import policy

        (self.data / "conversations").mkdir(parents=True, exist_ok=True)
        config = LocalOpenAIAgentConfig(
            model="mock-model",
            base_url=f"http://127.0.0.1:{PORT}",
            save_dir=str(self.data / "conversations"),
            app_data_dir=str(self.data),
            workspaces=[self.where["cwd"]],
            policies=[policy.allow_all()],
            **({"conversation_id": chat, "session_continuation_mode": "resume"} if chat else {}),
        )
        async with Agent(config) as agent:
            yield agent
