import doctest
import inspect
import re

import backup_tool
from backup_tool import Chatbak
from tests.support.claude_code import ClaudeHome
from tests.support.world import PROJECT

PAGE = (PROJECT / "docs/reference/python-api.md").read_text(encoding="utf-8")


def test_the_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    claude = ClaudeHome(tmp_path / "home")
    claude.chat(
        "3f2a91c4", "Why is the connection pool full?", "A handler never gives one back.", title=False
    )
    claude.chat("b7e05d12", "Make the pool larger", "Done.", title=False)
    examples = "\n".join(re.findall(r"```pycon\n(.*?)```", PAGE, re.DOTALL))
    test = doctest.DocTestParser().get_doctest(examples, {}, "python-api.md", None, 0)
    failed, attempted = doctest.DocTestRunner().run(test)
    assert (failed, attempted) == (0, PAGE.count(">>> "))


def test_the_list_of_methods_has_every_method_and_no_other():
    (listed,) = (
        block for block in PAGE.split("\n\n") if "`restore_exactly`" in block and "`search`" in block
    )
    assert set(re.findall(r"`(\w+)`", listed)) == {name for name in dir(Chatbak) if not name.startswith("_")}


def test_every_method_has_a_docstring():
    methods = dict(inspect.getmembers(Chatbak, inspect.isfunction))
    assert "restore" in methods
    assert [name for name, method in methods.items() if not name.startswith("_") and not method.__doc__] == []


def test_every_public_name_can_be_imported():
    assert [name for name in backup_tool.__all__ if not hasattr(backup_tool, name)] == []
