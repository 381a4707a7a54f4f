"""Data written by the real Kiro CLI. The figures are those of its SOURCES.md."""

from tests.support.world import write

CAPTURED = "e36d6e16-bf0a-4982-91e1-68e63be0fa60"


def test_captured_chats(world, shared):
    for path in (shared / "samples/kiro").glob("**/*.json*"):
        write(world.home / ".kiro/sessions/cli" / path.name, path.read_bytes())
    chats = world.chats()
    assert {name: chat["prompts"] for name, chat in chats.items()} == {
        CAPTURED: 1,
        "session-resume": 2,
        "context": 2,
    }
    assert chats[CAPTURED]["title"].startswith("Run the shell command 'echo hello'")
    assert (chats[CAPTURED]["listed"], chats[CAPTURED]["parent"]) == (True, None)
    prompt, call, result, reply = world.json("show", CAPTURED)["messages"]
    assert (prompt["time"], call["text"], call["tools"][0]["name"]) == (
        "2026-08-22T01:52:02.000Z",
        "",
        "shell",
    )
    assert (result["role"], reply["text"]) == ("tool", "done")
    assert world.texts("session-resume")[1::2] == ["ok", "again"]
    assert world.texts("context")[1::2] == ["ok", "still-here"]
