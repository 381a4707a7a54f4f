"""The commands, exit codes, MCP tools and Python names that version 0.1 promises."""

import inspect

import click
import pytest

import backup_tool
from backup_tool import Chatbak, errors
from backup_tool.cli.options import CHECK_FAILED, DONE_IN_PART, children
from backup_tool.cli.program import program
from backup_tool.library.filters import FilterArguments
from tests.interface import frozen
from tests.support.mcp_client import talk

PRIVATE = ("self", "machine")  # the last is for tests


def commands(command=program, path="chatbak"):
    yield path, command
    for name, child in children(command).items():
        yield from commands(child, f"{path} {name}")


def spellings(command):
    arguments = [parameter for parameter in command.params if isinstance(parameter, click.Argument)]
    for place, argument in enumerate(arguments, 1):
        word = f"{place}:{argument.name.upper()}" + "..." * (argument.nargs == -1)
        yield word if argument.required else f"[{word}]"
    for parameter in command.params:
        choices = parameter.type.choices if isinstance(parameter.type, click.Choice) else ()
        if isinstance(parameter, click.Argument):
            yield from (f"{parameter.name.upper()}={choice}" for choice in choices)
            continue
        for flag in (*parameter.opts, *parameter.secondary_opts):
            yield flag if parameter.is_flag else f"{flag}=" + "..." * parameter.multiple
            yield from (f"{flag}={choice}" for choice in choices)


def test_commands_and_flags():
    frozen.check("commands", {path: set(spellings(command)) for path, command in commands()})


def test_exit_codes_and_error_codes():
    found = {f"exit {DONE_IN_PART}": {"(done-in-part)"}, f"exit {CHECK_FAILED}": {"(check-failed)"}}
    for kind in vars(errors).values():
        if isinstance(kind, type) and issubclass(kind, errors.ChatbakError):
            found.setdefault(f"exit {kind.exit_code}", set()).add(kind.code)
    frozen.check("exit-codes", found)


@pytest.mark.slow
def test_mcp_tools(world):
    def arguments(schema):
        for name, facts in schema["properties"].items():
            kind = f"{name}:{facts['type']}"
            yield kind if name in schema.get("required", ()) else f"[{kind}]"
            yield from (f"{name}={choice}" for choice in facts.get("enum", ()) if choice)

    async def conversation(_call, tools):
        found.update({tool.name: set(arguments(tool.input_schema)) for tool in tools})

    found = {}
    talk(world, conversation)
    frozen.check("mcp", found)


def parameters(function):
    given = [each for each in inspect.signature(function).parameters.values() if each.name not in PRIVATE]
    for place, each in enumerate(given, 1):
        if each.kind is each.VAR_KEYWORD:
            assert each.name == "where"
            yield from (f"[{name}]" for name in FilterArguments.__annotations__)
            continue
        word = each.name if each.kind is each.KEYWORD_ONLY else f"{place}:{each.name}"
        default = "" if callable(each.default) else f"={each.default!r}"
        yield word if each.default is each.empty else f"[{word}{default}]"


def test_python_names_and_parameters():
    public = {name: getattr(backup_tool, name) for name in backup_tool.__all__}
    methods = {name: value for name, value in inspect.getmembers(Chatbak) if not name.startswith("_")}
    found = {"backup_tool": set(public), "Chatbak": set(methods)}
    called = {name: value for name, value in public.items() if inspect.isfunction(value)}
    called |= {"Chatbak": Chatbak, "Trim": backup_tool.Trim}
    called |= {f"Chatbak.{name}": value for name, value in methods.items() if callable(value)}
    called |= {f"Progress.{name}": getattr(backup_tool.Progress, name) for name in ("stage", "notice")}
    frozen.check("python", found | {f"{name}()": set(parameters(each)) for name, each in called.items()})


def test_the_attributes_of_results(world, claude):
    """Results have more attributes than are promised, so this list is added to by hand."""
    claude.chat("c", "walrus")
    claude.record("c", "assistant", [{"type": "tool_use", "name": "Bash", "input": {}}])
    chatbak = world.api()
    taken = chatbak.snapshot()
    claude.delete("c")
    (hit,) = chatbak.search("walrus")
    with chatbak.show("c") as transcript:
        *_, message = transcript
    results = {
        "Chat": hit.entry.chat,
        "ChatbakError": backup_tool.ChatbakError(""),
        "Entry": hit.entry,
        "Hit": hit,
        "Hit.snippet": hit.snippet,
        "Message": message,
        "ToolCall": message.tools[0],
        "Transcript": transcript,
        "add_tags()": chatbak.add_tags("tag", "c"),
        "export()": chatbak.export(world.folder / "out"),
        "labels()": chatbak.labels(),
        "restore()": chatbak.restore(dry_run=True),
        "snapshot()": taken,
        "snapshots()[]": chatbak.snapshots()[0],
    }
    assert not frozen.lacking(
        frozen.read("python-results"), {name: set(dir(r)) for name, r in results.items()}
    )


def test_a_name_that_is_removed_or_new_fails(monkeypatch):
    monkeypatch.delenv("ADD_TO_INTERFACE", raising=False)
    listed = frozen.read("exit-codes")
    with pytest.raises(AssertionError, match="removed or renamed"):
        frozen.check("exit-codes", listed | {"exit 2": {"bad-usage"}})
    with pytest.raises(AssertionError, match="These are new"):
        frozen.check("exit-codes", listed | {"exit 5": set()})
