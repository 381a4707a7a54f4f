import pytest

from tests.support.world import write


def test_an_edit_is_no_loss_and_can_be_taken_back_on_request(world):
    edited, emptied = (write(world.home / "notes" / name, "first é\r\n") for name in ("a/b.md", "c.md"))
    world.run("config", "set", "roots.files", world.home / "notes")
    world.snapshot()
    ids = {chat["title"]: chat_id for chat_id, chat in world.chats().items()}
    write(edited, "x"), write(emptied, "")
    assert world.changes() == {ids["c.md"]: "vanished"}
    assert world.restore() == {ids["c.md"]: "restore"}
    assert (world.texts(ids["c.md"]), edited.read_text()) == (["first é\n"], "x")
    assert world.restore("--chat", ids["a/b.md"], code=3) == {ids["a/b.md"]: "conflict"}
    world.restore("--chat", ids["a/b.md"], "--overwrite")
    assert edited.read_bytes() == emptied.read_bytes()


@pytest.mark.slow
def test_a_folder_that_holds_the_repository_is_saved_without_it(world):
    write(world.home / "picture", b"\x89PNG\0")
    world.run("config", "set", "roots.files", world.folder)
    world.snapshot(), world.snapshot()
    chats = {chat["title"]: chat_id for chat_id, chat in world.chats("--snapshot", "latest").items()}
    assert chats.keys() == {"config.toml", f"{world.home.name}/picture"}
    assert world.texts(chats[f"{world.home.name}/picture"]) == ["This is not a text file."]
