from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from backup_tool.cli.console import Console
from backup_tool.cli.listings import handle, table
from backup_tool.cli.options import OrderedGroup, global_options, library_options, with_console
from backup_tool.errors import BadUsage
from backup_tool.wording import count, heading

if TYPE_CHECKING:
    from backup_tool import Entry
    from backup_tool.library.labelling import Tagging

_words = click.argument("words", metavar="[CHAT] TAG...", nargs=-1, required=True)
_several = click.option(
    "--chat", "chats", multiple=True, metavar="CHAT", help="This chat. It can be repeated."
)


@click.group("tag", cls=OrderedGroup)
@global_options
def command() -> None:
    """Group chats with tags.

    \b
    Example:
      chatbak tag add 3f2a91c4 auth bug
      chatbak chats --tag auth
    """


@command.command("add")
@_words
@_several
@library_options
@with_console
def add(console: Console, words: tuple[str, ...], chats: tuple[str, ...], **where: Any) -> None:
    """Add tags to chats.

    The first word names the chat. With --chat or a filter, every word is a tag.

    \b
    Example:
      chatbak tag add 3f2a91c4 auth bug
      chatbak tag add client-work --project ~/code/shop
    """
    chatbak = console.chatbak()
    if len(words) > 1 and not chats and any(where.values()):
        _refuse_a_chat(words[0], chatbak.chats(everywhere=True, **where))
    _change(console, "Added to", chatbak.add_tags, words, chats, where)


@command.command("remove")
@_words
@_several
@library_options
@with_console
def remove(console: Console, words: tuple[str, ...], chats: tuple[str, ...], **where: Any) -> None:
    """Take tags off chats.

    The first word names the chat. With --chat or a filter, every word is a tag.

    \b
    Example:
      chatbak tag remove 3f2a91c4 bug
      chatbak tag remove bug --tagged
    """
    _change(console, "Removed from", console.chatbak().remove_tags, words, chats, where)


@command.command("list")
@click.argument("chats", metavar="[CHAT]...", nargs=-1)
@library_options
@with_console
def list_tags(console: Console, chats: tuple[str, ...], **where: Any) -> None:
    """List the tags in use, or those of some chats.

    \b
    Example:
      chatbak tag list --project .
    """
    tags = console.chatbak().tags(chats, **where)
    if console.as_json:
        console.json({"tags": [{"tag": tag, "chats": number} for tag, number in tags.items()]})
    elif tags:
        table(console, ("CHATS", "TAG"), [(f"{number:,}", tag) for tag, number in tags.items()], right=(0,))
    else:
        console.summary("No tags.")


@command.command("suggest")
@click.argument("chats", metavar="[CHAT]...", nargs=-1)
@library_options
@click.option(
    "--limit", type=click.IntRange(min=1), default=5, metavar="N", help="Tags for each chat. 5 by default."
)
@with_console
def suggest(console: Console, chats: tuple[str, ...], **options: Any) -> None:
    """Suggest tags, and change nothing.

    Your tags on similar chats come first, and then the chat's own keywords.

    \b
    Example:
      chatbak tag suggest 3f2a91c4
    """
    found = console.chatbak().suggest_tags(chats, **options)
    if console.as_json:
        console.json({"chats": [each.to_json() for each in found]})
    elif useful := [each for each in found if each.tags]:
        for each in useful:
            console.line((heading(each.entry), "bold"))
            console.line("  ", console.command("tag", "add", handle(each.entry), *each.tags))
    else:
        console.summary("There is nothing to suggest.")


def _refuse_a_chat(word: str, entries: list["Entry"]) -> None:
    """Refuse `tag add CHAT bug --tool cursor`, whose author does not mean to tag every Cursor chat."""
    if any(e.has_id(word) or word.casefold() == (e.nickname or "").casefold() for e in entries):
        raise BadUsage(
            f"{word} names a chat, but with a filter it would become a tag of every chat that passes.",
            f"Leave the filter out to tag that chat, or write '#{word}' if it is meant as a tag.",
        )


def _change(
    console: Console,
    done: str,
    change: Callable[..., "Tagging"],
    words: tuple[str, ...],
    chats: tuple[str, ...],
    where: dict[str, Any],
) -> None:
    if not chats and not any(where.values()):
        chats, words = words[:1], words[1:]
    result = change(words, chats, **where)
    if console.as_json:
        console.json(result.to_json())
    elif result.chats:
        same = len(result.chats) - result.changed
        console.summary(
            f"{done} {count(result.changed, 'chat')}: {', '.join(words)}.",
            f" {same:,} needed no change." if same else "",
        )
    else:
        console.summary("No chat matches.")
