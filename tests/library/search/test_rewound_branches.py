"""What an edit or a retry dropped is no loss, but a search still finds it."""

from tests.support.cursor import CursorHome


def hits(world, word):
    return [(hit["id"], hit["snapshot"]) for hit in world.json("search", word)["hits"]]


def test_each_old_branch_is_found_in_its_snapshot_until_the_chat_is_forgotten(world):
    cursor = CursorHome(world.home)
    cursor.chat("c", "teapot", "two", "walrus", "four", transcript=False)
    first = world.snapshot()["id"]
    cursor.say("c", "narwhal", "four", after=2)
    assert hits(world, "walrus") == [("c", first)]
    second = world.snapshot()["id"]
    cursor.say("c", "beluga", after=2)
    world.snapshot()
    found = [hits(world, word) for word in ("walrus", "narwhal", "beluga", "teapot")]
    assert found == [[("c", first)], [("c", second)], [("c", None)], [("c", None)]]
    assert f"--snapshot {first[:8]}" in world.run("search", "walrus").out
    assert (list(world.chats()), world.lost(), world.texts("c")) == (["c"], {}, ["teapot", "two", "beluga"])

    cursor.delete("c")
    world.run("forget", "c", "--yes")
    assert hits(world, "walrus") == []
