import doctest
import re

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


def test_the_page_names_every_method():
    assert [name for name in vars(Chatbak) if name[0] != "_" and f"`{name}`" not in PAGE] == []
