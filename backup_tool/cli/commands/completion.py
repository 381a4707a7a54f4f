"""Tab completion, and the command that prints its script."""

from contextlib import suppress

import click
from click.shell_completion import CompletionItem, get_completion_class

from backup_tool.cli.console import Console
from backup_tool.cli.options import Command, children
from backup_tool.errors import ChatbakError
from backup_tool.progress import Progress

# The names of the parameters that take each kind of word.
_SNAPSHOTS = ("snapshot", "first", "second")
_CHATS = ("chat", "chats", "words")
_TAGS = ("tags", "words")
_PATHS = ("repo", "home", "config", "to", "projects")


@click.command("completion", cls=Command)
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"], case_sensitive=False))
def completion(console: Console, shell: str) -> None:
    """Print a shell script for tab completion.

    It completes commands, snapshots, nicknames and tags.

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
    console.json({"shell": shell, "script": script})
    console.line(script)


def enable(command: click.Command) -> None:
    """Add completion to every parameter with a known name, so that new commands get it by themselves."""
    for parameter in command.params:
        if parameter.name in (*_SNAPSHOTS, *_CHATS, *_TAGS, *_PATHS) and parameter.type is click.STRING:
            parameter.type = _CompletedText()
    for child in children(command).values():
        enable(child)


class _CompletedText(click.types.StringParamType):
    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        if param.name in _PATHS:
            return [CompletionItem(incomplete, type="file")]
        words: list[str] = []
        with suppress(ChatbakError, OSError):  # there is nowhere to show an error
            chatbak = ctx.ensure_object(Console).connect(Progress())
            if param.name in _SNAPSHOTS:
                words += ["latest", *(manifest.short_id for manifest in reversed(chatbak.snapshots()))]
            if param.name in _CHATS:
                words += sorted(chatbak.labels().nicknames.values())
            if param.name in _TAGS:
                words += chatbak.labels().all_tags()
        return [CompletionItem(word) for word in dict.fromkeys(words) if word.startswith(incomplete)]
