"""Finds the chats that Codex hides because they were held with another provider of models."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from backup_tool.apps.codex.home import CodexHome, homes
from backup_tool.apps.codex.index import ThreadIndex
from backup_tool.model.chat import Chat
from backup_tool.model.findings import Finding
from backup_tool.model.view import View
from backup_tool.system.machine import Machine
from backup_tool.toolkit.fields import object_at, text_at
from backup_tool.toolkit.settings import read_toml

_SETTING = "model_provider"
_OF_THE_OSS_SWITCH = ("oss", "ollama", "lmstudio")
_IN_THE_PICKER = ("cli", "vscode")
"""The sources of the chats that the picker offers. Those of `codex exec` and of subagents it never does."""


class Providers:
    """The providers that a home is set up for. The picker shows the chats of the one that Codex runs with."""

    def __init__(self, home: CodexHome) -> None:
        self._file = home.tree.root.path / "config.toml"
        settings = read_toml(self._file)
        profiles = object_at(settings, "profiles")
        in_profile = text_at(profiles, text_at(settings, "profile"), _SETTING)
        self.configured = in_profile or text_at(settings, _SETTING)
        self._default = self.configured or "openai"
        others = (*profiles.values(), *map(read_toml, self._file.parent.glob("*.config.toml")))
        self._in_reach = {"", self._default, *_OF_THE_OSS_SWITCH, *(text_at(p, _SETTING) for p in others)}

    def hide(self, provider: str, source: str) -> bool:
        return source in _IN_THE_PICKER and provider not in self._in_reach

    def cause(self, provider: str) -> str:
        return f'Codex is set up for the provider "{self._default}", so it hides the chats of "{provider}".'

    def advice(self, provider: str) -> str:
        return f'Set {_SETTING} = "{provider}" in {self._file}, or open one with `codex resume ID`.'


def find_hidden(view: View, chats: Sequence[Chat], _machine: Machine) -> Iterator[Finding]:
    for home in homes(view):
        providers, entries, hidden = Providers(home), ThreadIndex(home).entries or {}, defaultdict(list)
        for chat in chats:
            entry = entries.get(chat.id) if chat.store.root == home.tree.root.key else None
            if entry and not entry.archived and providers.hide(entry.provider, entry.source):
                hidden[entry.provider].append(chat)
        for name, found in hidden.items():
            yield Finding(
                "other-provider", found[0].tool, found, providers.cause(name), providers.advice(name)
            )
