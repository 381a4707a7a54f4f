"""Finding chats by what they mean, with a small local model. Start reading at `ranking.py`.

The modules here need the `semantic` extra, so other code reaches them through `load_meaning`.
"""

from typing import TYPE_CHECKING

from backup_tool.engine.context import Context
from backup_tool.errors import MissingExtra

if TYPE_CHECKING:
    from backup_tool.library.search.meaning.ranking import Meaning


def load_meaning(context: Context, *, wait: bool = False) -> "Meaning":
    """Load the model. Do this before indexing, so that a failure is not reported a minute late."""
    try:
        from backup_tool.library.search.meaning.ranking import Meaning

        return Meaning(context, wait=wait)
    except ImportError as error:
        raise MissingExtra("Search by meaning", error.name or "onnxruntime", "semantic") from error
