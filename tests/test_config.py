import codecs

import pytest

from backup_tool.config import load_config
from tests.support.world import PROJECT, write


def test_no_set_up_is_needed(world, cursor, monkeypatch):
    cursor.chat("c")
    for name in ("CHATBAK_REPO", "CHATBAK_CONFIG"):
        monkeypatch.delenv(name)
    world.snapshot()
    assert world.json("config")["repo"].startswith(str(world.folder / "own-home"))


def test_the_flag_beats_the_variable_which_beats_the_file(world, monkeypatch):
    write(world.config, 'repo = "from-file"')
    assert world.json("config", "--repo", world.folder / "flag")["repo"] == str(world.folder / "flag")
    assert world.json("config")["repo"] == str(world.repo)
    monkeypatch.setenv("CHATBAK_REPO", " ")
    assert world.json("config")["repo"] == str(world.folder / "from-file")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('repository = "x"', "Did you mean `repo`?"),
        ('excludes = ["x"]', "Did you mean `exclude`?"),
        ('if-open = "live"', "Did you mean `snapshot.if_open`?"),
        ('[roots]\ncurser = ["x"]', "Did you mean `roots.cursor`?"),
        ("zzz = 1", "The keys are: repo"),
        ('[snapshot]\nif_open = "maybe"', "one of ask, live"),
        ("reserve_mb = -1", "whole number"),
        ("homes = [1]", "list of folders"),
        ('repo = "C:\\Users\\ada"', "single quotes"),
        ('repo = "D:\\backups\\new"', "single quotes"),
        ("repo = '%USERPROFILE%\\chats'", "start it with ~"),
        ('homes = ["$HOME/old"]', "start it with ~"),
        ("repo = \u201cx\u201d", "straight quotes"),
        ("format = 2\nnew_key = 1", "Upgrade chatbak"),
    ],
)
def test_a_mistake_gets_a_message_that_says_what_is_right(world, text, words):
    write(world.config, text)
    error = world.json("sources", code=1)["error"]
    assert str(world.config) in error["message"]
    assert words in error["hint"]


def test_set_and_unset_keep_comments_and_refuse_mistakes(world):
    write(world.config, "# mine\nreserve_mb = 5 # plenty\ntypo = 1\n")
    world.run("config", "unset", "typo")
    world.run("config", "set", "snapshot.if_open", "LIVE")
    world.run("config", "set", "exclude", "*.png", "assets")
    world.run("config", "set", "snapshot.tools", "cursor")
    world.run("config", "unset", "snapshot.tools")
    text = world.config.read_text()
    assert "Did you mean `repo`?" in world.run("config", "set", "rpo", "x", code=1).err
    assert world.config.read_text() == text
    assert "# mine\nreserve_mb = 5 # plenty\n" in text
    config = load_config(world.config)
    assert (config.if_open, config.exclude, config.tools) == ("live", ("*.png", "assets"), ())


def test_a_setting_that_may_surprise_gets_a_note(world):
    assert "no configuration file typo.toml" in world.run("sources", "--config", "typo.toml").err
    assert "no folder nope" in world.run("config", "set", "roots.cursor", "nope").err
    assert "chatbak setup" in world.run("config", "set", "repo", world.folder / "new").err
    assert world.run("config", "set", "homes", world.home).err == ""


def test_a_name_that_toml_cannot_hold_leaves_the_file_readable(world):
    assert "not UTF-8" in world.run("config", "set", "repo", "caf\udce9", code=1).err
    assert not world.config.exists()


def test_default_tools(world, cursor):
    cursor.chat("c")
    cursor.cli_chat("d", "hi")
    write(world.config, '[snapshot]\ntools = ["cursor-cli"]')
    assert (list(world.snapshot()["tools"]), list(world.snapshot("--tool", "cursor")["tools"])) == (
        ["cursor-cli"],
        ["cursor"],
    )
    assert world.lost() == {}


@pytest.mark.parametrize(
    "save",
    [str.encode, lambda t: codecs.BOM_UTF8 + t.encode(), lambda t: t.replace("\n", "\r\n").encode("utf-16")],
    ids=["as is", "bom", "utf-16 with crlf"],
)
def test_the_frozen_config_of_format_1_still_opens(world, save):
    config = load_config(
        write(world.config, save((PROJECT / "fixtures/config-1.toml").read_text(encoding="utf-8")))
    )
    home = world.folder / "own-home"
    assert (config.repo, config.homes) == (home / "Sauvegardes/chatbak é", (world.folder / "old-home",))
    assert config.roots["cursor"] == (home / "portable/data/user-data",)
    assert (config.exclude, config.reserve_mb, config.if_open, config.tools) == (
        ("*.png",),
        2000,
        "live",
        ("cursor",),
    )
