"""The commands that find chats by their words."""

from typing import TYPE_CHECKING, Any

import click

from backup_tool.cli.console import Console
from backup_tool.cli.listings import SHOWN, SPEAKERS, name_to_type, table
from backup_tool.cli.options import Command, library_options, semantic_option
from backup_tool.system.plaintext import count
from backup_tool.wording import facts, heading, looseness

if TYPE_CHECKING:
    from backup_tool import Hit


class _AnyWords(Command):
    """A command that takes unknown options, such as `--no-verify`, as words to search for."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if ctx.resilient_parsing:  # completion needs the words as they stand
            return super().parse_args(ctx, args)
        known = {name: p for p in self.get_params(ctx) if isinstance(p, click.Option) for name in p.opts}
        options, words, rest = list[str](), list[str](), iter(args)
        for word in rest:
            if word == "--":
                words += rest
            elif option := known.get(word.partition("=")[0]):
                options.append(word)
                if not option.is_flag and "=" not in word:
                    if (value := next(rest, None)) is None:
                        raise click.UsageError(f"{word} needs a value.", ctx)
                    options.append(value)
            else:
                words.append(word)
                if word.startswith("--"):
                    ctx.ensure_object(Console).notice(
                        f"{word} is not an option of search, so it is searched for."
                    )
        return super().parse_args(ctx, [*options, "--", *words])


@click.command("search", cls=_AnyWords)
@click.argument("query", metavar="QUERY...", nargs=-1, required=True)
@library_options
@click.option(
    "--role",
    "roles",
    multiple=True,
    type=click.Choice(["user", "assistant", "system", "tool"], case_sensitive=False),
    help="Only what this speaker said.",
)
@click.option("--case-sensitive", is_flag=True, help="Tell upper case from lower case.")
@click.option("--tool-output", is_flag=True, help="Also search tool calls and their results.")
@semantic_option
@click.option(
    "--wait", is_flag=True, help="As --semantic, but first cover every chat, however long it takes."
)
@click.option("--redact", is_flag=True, help="Mask every possible secret in the titles and snippets.")
@click.option(
    "--limit", type=click.IntRange(min=0), metavar="N", help=f"At most this many. Without --json, {SHOWN}."
)
def search(console: Console, query: tuple[str, ...], limit: int | None, **options: Any) -> None:
    """Find chats by their words, lost ones included.

    Looks in messages, titles, nicknames, tags and projects. Chats that have every word come first, and
    looser hits follow, marked. A word may be cut short, in another form or mistyped, and a question
    works too. "Double quotes" ask for an exact phrase.

    \b
    Example:
      chatbak search connection pool --project .
      chatbak search '"rate limit"' --role user --lost
      chatbak search --semantic why were people logged out
    """
    chatbak, text = console.chatbak(), " ".join(query)
    if console.as_json:
        console.json({"hits": [hit.to_json() for hit in chatbak.search(text, limit=limit, **options)]})
        return
    limit = SHOWN if limit is None else limit
    hits = chatbak.search(text, limit=limit + 1, **options)
    for hit in hits[:limit]:
        _print(console, hit)
    if len(hits) > limit:
        console.summary(f"More than {count(limit, 'chat')} matched. Raise --limit to see the rest.")
    elif hits:
        loose = sum(hit.loose for hit in hits)
        console.summary(f"{count(len(hits), 'chat')} found", f", {loose:,} of them looser." if loose else ".")
    else:
        has_tools = options["tool_output"] or options["roles"]
        console.summary("No chat matches.", "" if has_tools else " --tool-output also looks in tool calls.")


def _print(console: Console, hit: "Hit") -> None:
    entry = hit.entry
    speaker = SPEAKERS.get(hit.source, (hit.source.capitalize(), "dim"))
    console.line((looseness(hit), "yellow"), (heading(entry), "bold"))
    matches = f", {hit.matches:,} matches" if hit.matches > 1 else ""
    snippet = ((text, "yellow" if is_match else "") for text, is_match in hit.snippet.pieces())
    console.line("  ", (facts(entry.chat) + matches, "dim"))
    console.line("  ", speaker, ": ", *snippet)
    version = ("--snapshot", entry.shown_from) if entry.shown_from else ()
    console.line("  ", (console.command("show", name_to_type(entry), *version), "dim"))
    console.line()


@click.command("similar", cls=Command)
@click.argument("chat")
@library_options
@semantic_option
@click.option(
    "--limit", type=click.IntRange(min=0), metavar="N", help="At most this many. Without --json, 10."
)
def similar(console: Console, chat: str, limit: int | None, **where: Any) -> None:
    """List the chats that are most like this one.

    Chats are alike if they share words that are rare in your other chats.

    \b
    Example:
      chatbak similar 3f2a91c4
    """
    limit = 10 if limit is None and not console.as_json else limit
    found = console.chatbak().similar(chat, limit=limit, **where)
    console.json({"chats": [each.to_json() for each in found]})
    rows = []
    for each in found:
        text = heading(each.entry) + (f" [{', '.join(each.words)}]" if each.words else "")
        rows.append((name_to_type(each.entry), each.entry.chat.tool, f"{each.score:.2f}", text))
    table(console, ("CHAT", "TOOL", "SCORE", "TITLE [WORDS IN COMMON]"), rows)
    if not found:
        console.summary("No other chat shares its keywords.")
