"""`archive --redact`, and how a masked copy stands to its original."""

import json
import shutil

import pytest
import zstandard

from backup_tool.system.secret_scanner import filler
from tests.support.archives import holders, members
from tests.support.layouts import LAYOUTS
from tests.support.secrets import ANTHROPIC, KEY_LINES, OPENING, PASSWORD, PRIVATE_KEY
from tests.support.windsurf import DevinHome
from tests.support.world import tree, write

TEXTS = (f'{OPENING}{ANTHROPIC}, DB_PASS="{PASSWORD}"', f"So: {OPENING}{PASSWORD} it is.\n{PRIVATE_KEY}")
SECRETS = (ANTHROPIC, PASSWORD, *KEY_LINES)


def masked(text):
    for secret in SECRETS:
        text = text.replace(secret, filler(len(secret)).decode())
    return text


@pytest.fixture
def file(world):
    return world.folder / "a.tar.zst"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_masked_chat_restores_and_is_never_set_against_its_original(world, layout, file):
    home = layout[1](world.home)
    chat = home.chat("leaky", *TEXTS)
    texts = world.texts(chat)
    world.snapshot()
    result = world.json("archive", "latest", file, "--redact", code=None)
    if not getattr(home, "has_turns", True) and layout[0] != "files":
        assert "encrypted" in json.dumps(result)
        return
    assert (result["secrets"], [text for text in result["warnings"] if "encrypted" not in text]) == (3, [])
    assert [holders(file, secret[:24]) for secret in SECRETS] == [[]] * len(SECRETS)
    if result["warnings"]:  # the conversation is encrypted, so only its log is there
        return

    imported, original = world.json("import", file)["id"], tree(world.home)
    assert world.lost() == {}
    assert world.restore(imported, "--chat", chat, "--overwrite") == {chat: "unchanged"}
    assert tree(world.home) == original

    world.wipe()
    assert world.restore(imported) == {chat: "restore"}
    assert home.listed() == {chat}
    assert world.texts(chat, "--snapshot", "now") == list(map(masked, texts))
    assert world.lost() == {}


@pytest.mark.slow
def test_a_masked_snapshot_replaces_nothing(world, claude, file):
    claude.chat("c", *TEXTS)
    before = claude.paths["c"].read_bytes()
    claude.say("c", "more")
    world.snapshot()
    assert "Masked 3 secrets" in world.run("archive", "latest", file, "--chat", "c", "--redact").out
    world.run("archive", "latest", world.folder / "whole", "--redact")
    shutil.rmtree(world.repo)
    imported = world.json("import", world.folder / "whole")["id"]
    claude.paths["c"].write_bytes(before)
    assert "masked" in world.run("restore", imported, "--exact", "--yes", code=2).err
    world.restore(imported, "--chat", "c", "--overwrite", code=None)
    assert (claude.listed(), claude.paths["c"].read_bytes()) == ({"c"}, before)


def test_a_packed_rollout_keeps_its_offsets(world, codex, file):
    chat = codex.chat("c", *TEXTS)
    (rollout,) = world.home.glob(".codex/sessions/**/*.jsonl")
    plain = rollout.read_bytes()
    write(rollout.with_name(f"{rollout.name}.zst"), zstandard.compress(plain))
    rollout.unlink()
    world.snapshot()
    world.run("archive", "latest", file, "--chat", chat, "--redact")
    (packed,) = (data for name, data in members(file).items() if name.endswith(".zst"))
    assert zstandard.ZstdDecompressor().decompressobj().decompress(packed).decode() == masked(plain.decode())


def test_what_cannot_be_masked_is_left_out(world, claude, file):
    claude.chat("c")
    write(claude.root / "file-history/c/packed", zstandard.compress(ANTHROPIC.encode())[:4] + b"\xff" * 40)
    write(claude.root / "file-history/c/.git/objects/ab/cd", b"x")
    world.snapshot()
    assert len(world.json("archive", "latest", file, "--redact", code=3)["warnings"]) == 2
    assert [name for name in members(file) if "file-history" in name] == []


def test_a_chat_whose_log_splits_a_key_is_left_out(world, file):
    devin = DevinHome(world.home)
    devin.chat("split", "hello", ANTHROPIC)
    devin.chat("clean", "one", "two")
    world.snapshot()
    result = world.json("archive", "latest", file, "--redact", code=3)
    assert (result["chats"], "windsurf:split" in result["warnings"][0]) == (1, True)
    assert holders(file, ANTHROPIC[20:]) == []
