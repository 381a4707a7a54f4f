"""FORWARDER: sets `tree.spared` until its last user calls `survey.spared(tool)`."""

from collections.abc import Iterable

from backup_tool.engine.history.survey import Survey
from backup_tool.engine.privacy.spared import Spared

__all__ = ["Spared", "spare"]


def spare(_: object, survey: Survey, tools: Iterable[str]) -> None:
    for tool in set(tools):
        for tree in survey.trees[tool]:
            tree.spared = survey.spared(tool)
