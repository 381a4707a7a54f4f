"""Write docs/reference/commands.md from each command's --help. With --check, fail if it is out of date."""

import sys
from collections.abc import Iterator
from pathlib import Path

import click

from backup_tool.cli.options import children
from backup_tool.cli.program import program

PAGE = Path(__file__).resolve().parent.parent / "docs/reference/commands.md"
INTRODUCTION = """# Commands

Generated from `--help` by `python3 scripts/run.py python scripts/command_reference.py`.
The JSON fields are in [scripting.md](scripting.md).
"""


def sections(command: click.Command, name: str, parent: click.Context | None) -> Iterator[str]:
    context = click.Context(command, parent, name, terminal_width=100, **command.context_settings)
    yield f"## {context.command_path}\n\n```\n{command.get_help(context)}\n```\n"
    for child_name, child in children(command).items():
        yield from sections(child, child_name, context)


def main() -> None:
    text = "\n".join([INTRODUCTION, *sections(program, "chatbak", None)])
    if "--check" not in sys.argv:
        PAGE.write_text(text, encoding="utf-8", newline="\n")
    elif PAGE.read_text(encoding="utf-8") != text:
        sys.exit(f"{PAGE} is out of date. Run this script without --check.")


if __name__ == "__main__":
    main()
