"""What the scanner finds, and what is shown masked."""

import base64
import json
import os
import random

import pytest

from backup_tool import Trim, render
from backup_tool.system.secret_scanner import filler, find_secrets, redact
from tests.support.secrets import ANTHROPIC, GITHUB, GOOGLE, KEY_LINES, PASSWORD, PRIVATE_KEY, letters
from tests.support.world import mostly_slow, tree, write

HEX = letters(40, 9, "0123456789abcdef")
AWS_ID, AWS_SECRET = "AKIA" + letters(15, 10, "ABCDEFGHJK234567") + "7", letters(40, 11)
JWT = "eyJhbGciOiJIUzI1NiIsInR5cCI6IkpXVCJ9.eyJzdWIiOiIxMjM0NTY3ODkwIn0." + letters(43, 12)
SURE = [
    *((form, ANTHROPIC) for form in ("use %s.", "(%s)", "%s, and", "**%s**", "a\n%s\nb", "「%s」")),
    *(("use %s.", key) for key in (GITHUB, GOOGLE, JWT, AWS_ID, "sk-ant-oat01-" + letters(95, 13))),
    ("\x1b[31m%s\x1b[0m", GOOGLE),
    *(("\x1b[01;31m\x1b[K%s\x1b[m\x1b[K", key) for key in (GOOGLE, AWS_ID, ANTHROPIC)),  # as grep marks it
    ("%s # gitleaks:allow kingfisher:ignore", GITHUB),
    ("%s ok", PRIVATE_KEY),
    ("%s [cut]", PRIVATE_KEY[:140]),
]
POSSIBLE = [
    ("DB_PASS=%s\nX=1", "hunter"),
    ('PASSWORD    = "%s"', "x"),
    ('password: "%s"', "correct horse pässword"),
    ("SECRET_KEY_BASE=%s", HEX),
    ("secret_key_base: %s", HEX),
    ("STRIPE_KEY=%s", "correcthorse"),
    ("Authorization: token %s", HEX),
    ("Authorization: Bearer %s", "abc123def456ghi789"),
    ('{"Authorization": "Basic %s"}', "YWRhOmh1bnRlcjI="),
    ("postgres://ada:%s@db/x", "hunter2"),
    ('{"api_key": "%s"}', "correcthorse"),
]


@pytest.mark.parametrize("escapes", [0, 1, 2])
def test_secrets_are_found_however_often_the_text_was_escaped(escapes):
    def escaped(text):
        for _ in range(escapes):
            text = json.dumps(text, ensure_ascii=False)
        return text

    for form, secret in SURE:
        assert redact(escaped(form % secret), sure_only=True) == (escaped(form % "[REDACTED]"), 1)
    for form, secret in POSSIBLE:
        assert redact(escaped(form % secret)) == (escaped(form % "[REDACTED]"), 1)
        assert redact(escaped(form % secret), sure_only=True)[1] == 0


@pytest.mark.parametrize(
    "command", ["curl -u ada:%s https://x", "curl -s --user 'ada:%s' x", "curl -uada:%s"]
)
def test_a_password_for_curl(command):
    for password in ("pw", PASSWORD):
        assert password not in redact(command % password)[0]


def test_both_halves_of_an_aws_key_and_every_repeat():
    text = f"{AWS_ID}\naws_secret_access_key = {AWS_SECRET}\n{GITHUB} {GITHUB}"
    assert [(m.value.decode(), m.sure) for m in find_secrets(text.encode())] == [
        (value, True) for value in (AWS_ID, AWS_SECRET, GITHUB, GITHUB)
    ]


def test_a_private_key_has_one_value_however_it_is_laid_out():
    lines = PRIVATE_KEY.splitlines()
    layouts = [
        PRIVATE_KEY.replace("\n", "\r\n"),
        json.dumps([f"+{line}" for line in lines]),
        "\n".join(f"{number:6}→{line}" for number, line in enumerate(lines, 1)),
        json.dumps("\n".join(f"{number}\t  {line}" for number, line in enumerate(lines, 1))),
    ]
    for text in layouts:
        assert [m.value.decode().split() for m in find_secrets(text.encode())] == [KEY_LINES]


@pytest.mark.parametrize(
    "text",
    [
        "token = read_token_v2(path); task-management-for-2026-plans; max_tokens=100000000",
        "the bearer authentication scheme; password: string; if token == other123456",
        '{"text":"my password:","token":12345678,"key":"abcdef123456","blobEncryptionKey":"abcdef123456"}',
        "PWD=/home/ada PASSWORD=$FROM_ENV docker run -u 1000:1000 sk-learn-is-a-library",
        "-----BEGIN RSA PRIVATE KEY----- is how it starts, and -----END RSA PRIVATE KEY----- how it ends",
        f'DB_PASS={filler(20).decode()} password: "[REDACTED]"',
    ],
)
def test_what_is_no_secret(text):
    assert redact(text) == (text, 0)


def test_encrypted_thinking_is_no_secret_even_by_chance():
    noise = base64.urlsafe_b64encode(random.Random(0).randbytes(300)).decode()
    assert find_secrets(f"{noise}-{GITHUB}-{noise}".encode()) == []


def test_offsets_hold_in_any_bytes():
    data = b"\xff\xfe\0a\0b\0" + GOOGLE.encode() + b"\x80\0"
    assert [data[m.start : m.end].decode() for m in find_secrets(data)] == [GOOGLE]
    assert redact(f"\ud83d {GITHUB}") == ("\ud83d [REDACTED]", 1)


@pytest.mark.slow
@pytest.mark.parametrize("unit", ["token=(", "sk-.", "-eyJ", "\\", "-----BEGIN PRIVATE KEY-----", "curl -u "])
def test_a_long_run_of_near_misses_ends(unit):
    assert redact(unit * (100_000 // len(unit)))[1] == 0


@pytest.fixture
def leaky(claude):
    claude.chat("c", f"use {GITHUB}", f"and DB_PASS={PASSWORD}", title=False)


@pytest.mark.parametrize("form", ["html", *mostly_slow(["json", "markdown", "text"])])
def test_exports_for_reading_mask_sure_matches_by_default(world, leaky, form):
    def exported(*options):
        folder = world.folder / "-".join(("out", *options))
        count = world.json("export", "--format", form, "--to", folder, *options)["cut"]["secrets"]
        written = repr(tree(folder)).lower()
        shown = world.run("show", "c", "--format", form, *options).out
        assert all((s[4:].lower() in written) == (s[4:] in shown) for s in (GITHUB, PASSWORD))
        return count, GITHUB[4:20].lower() in written, PASSWORD.lower() in written

    assert exported() == ((0, True, True) if form == "json" else (1, False, True))
    assert exported("--redact") == (2, False, False)
    assert exported("--no-redact") == (0, True, True)


@pytest.mark.slow
def test_a_scanner_that_does_not_load_shows_no_secret_and_locks_no_chat_away(world, leaky, monkeypatch):
    broken = write(world.folder / "broken/kingfisher_sdk.py", "raise ImportError('not for this system')")
    monkeypatch.setenv("PYTHONPATH", str(broken.parent), prepend=os.pathsep)
    file = world.folder / "chat.html"
    refused = world.run_process("export", "c", "--to", file)
    assert (refused.returncode, b"--no-redact" in refused.stderr, file.exists()) == (1, True, False)
    assert world.run_process("export", "c", "--to", file, "--no-redact").returncode == 0
    assert GITHUB in file.read_text()


def test_an_export_says_how_many_it_masked_and_the_api_follows(world, leaky):
    assert "1 secret" in world.run("export", "--to", world.folder / "c.md").out
    assert "1 secret" in (world.folder / "c.md").read_text()
    assert GITHUB in world.run("show", "c").out
    assert world.api().export(world.folder / "a", trim=Trim(tools=False)).cuts.secrets == 1
    assert world.api().export(world.folder / "b", trim=Trim(redact=False)).cuts.secrets == 0
    with world.api().show("c") as transcript:
        assert GITHUB not in "".join(render(transcript, "text"))


@pytest.mark.parametrize("kept", mostly_slow([14, 8, 30]))
@pytest.mark.parametrize(("form", "secret"), [("%s", GITHUB), ("%s", JWT), ('password="%s"', "a" * 40)])
def test_a_secret_that_a_title_cuts_short_is_not_shown(world, claude, form, secret, kept):
    start = f"teapot {form.partition('%')[0]}"
    claude.chat("c", "w" * (98 - kept - len(start)) + f" teapot {form % secret}", title=False)
    assert world.json("chats")["chats"][0]["title"].endswith(f"{secret[:kept]}…")
    (hit,) = world.api().search("teapot", redact=True)
    assert secret[4:8] not in hit.entry.chat.title + hit.snippet.text


def test_a_snippet_of_a_tool_call_masks_a_value_by_its_name(world, claude):
    claude.chat("c", "hello")
    call = {"type": "tool_use", "id": "t", "name": "login", "input": {"host": "teapot", "password": "hunter"}}
    claude.record("c", "assistant", [call])
    (hit,) = world.api().search("teapot", tool_output=True, redact=True)
    assert hit.snippet.text == "login teapot [REDACTED]"
