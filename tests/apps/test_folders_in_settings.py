"""An app whose settings name another folder for its chats."""

import shutil

import pytest

from tests.support.chat_logs import PiHome, QwenHome
from tests.support.world import write


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "settings"),
    [(PiHome, {"sessionDir": "~/chats"}), (QwenHome, {"advanced": {"runtimeOutputDir": "~/chats"}})],
    ids=["pi", "qwen"],
)
@pytest.mark.parametrize("is_in_roots", [False, True])
def test_its_chats_are_saved_and_restored_there(world, make, settings, is_in_roots):
    app, folder = make(world.home), world.home / "chats"
    old = app.file(chat := app.chat("c", "one", "two"))
    moved = write(folder / (old.name if make is PiHome else old.relative_to(app.root)), old.read_bytes())
    old.unlink()
    if is_in_roots:
        world.run("config", "set", "roots.pi" if make is PiHome else "roots.qwen", folder)
    else:
        write(app.root / "settings.json", settings)
    world.snapshot()
    shutil.rmtree(folder)
    assert (world.restore(), moved.exists()) == ({chat: "restore"}, True)
