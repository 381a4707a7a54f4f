import itertools
import shutil

from backup_tool.engine.write import apply
from backup_tool.errors import TargetChanged


def interruptions(world, monkeypatch, *command):
    """Stops the same command before each of its changes in turn, runs it again, and yields."""
    original, make_change = shutil.copytree(world.home, world.folder / "original"), apply.make_change
    for stop in range(1, len(world.json(*command, "--dry-run")["actions"])):
        shutil.rmtree(world.home)
        shutil.copytree(original, world.home)
        numbers = itertools.count()

        def fail(*args, stop=stop, numbers=numbers):
            if next(numbers) == stop:
                raise TargetChanged("Stopped.", "")
            make_change(*args)

        with monkeypatch.context() as patch:
            patch.setattr(apply, "make_change", fail)
            assert "Stopped." in world.run(*command, "--yes", code=None).err
        world.run(*command, "--yes")
        yield stop
