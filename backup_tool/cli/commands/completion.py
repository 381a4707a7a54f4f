"""Tab completion, and the command that prints its script."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

import click
from click.shell_completion import CompletionItem, get_completion_class

from backup_tool.cli.console import Console
from backup_tool.cli.options import children, with_console
from backup_tool.errors import ChatbakError

if TYPE_CHECKING:
    from backup_tool import Chatbak

_Source = Callable[["Chatbak"], Iterable[str]]


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"], case_sensitive=False))
@with_console
def command(console: Console, shell: str) -> None:
    """Print the script that completes commands, snapshots, nicknames and tags.

    \b
    Example:
      chatbak completion bash >> ~/.bashrc
      chatbak completion zsh >> ~/.zshrc
      chatbak completion fish > ~/.config/fish/completions/chatbak.fish
    """
    completer = get_completion_class(shell)
    assert completer
    program = click.get_current_context().find_root().command
    script = completer(program, {}, "chatbak", "_CHATBAK_COMPLETE").source()
    console.json({"shell": shell, "script": script}) if console.as_json else console.line(script)


def _snapshots(chatbak: "Chatbak") -> Iterable[str]:
    return ("latest", *(manifest.short_id for manifest in reversed(chatbak.snapshots())))


def _nicknames(chatbak: "Chatbak") -> Iterable[str]:
    return sorted(chatbak.labels().nicknames.values())


def _tags(chatbak: "Chatbak") -> Iterable[str]:
    return chatbak.labels().all_tags()


_SOURCES: dict[str, tuple[_Source, ...]] = {
    **dict.fromkeys(("snapshot", "first", "second"), (_snapshots,)),
    **dict.fromkeys(("chat", "chats"), (_nicknames,)),
    "tags": (_tags,),
    "words": (_nicknames, _tags),
}
_PATHS = ("repo", "home", "config", "to", "projects")


class _Completed(click.types.StringParamType):
    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        from backup_tool import Chatbak

        if param.name in _PATHS:
            return [CompletionItem(incomplete, type="file")]
        console, found = _console_of(ctx), list[str]()
        with suppress(ChatbakError, OSError):  # there is nowhere to say it
            chatbak = Chatbak(
                console.setting("repo"), console.setting("home"), config=console.setting("config")
            )
            found += (word for source in _SOURCES[param.name or ""] for word in source(chatbak))
        return [CompletionItem(word) for word in dict.fromkeys(found) if word.startswith(incomplete)]


def _console_of(context: click.Context) -> Console:
    return context.find_object(Console) or Console()


def add_to(command: click.Command) -> None:
    """By each parameter's name, so that a new command is completed without asking for it."""
    for parameter in command.params:
        if parameter.name in (*_SOURCES, *_PATHS) and parameter.type is click.STRING:
            parameter.type = _Completed()
    for child in children(command).values():
        add_to(child)
