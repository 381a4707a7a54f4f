"""The user's `exclude` patterns."""

import fnmatch
import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import PurePath


class Excludes:
    """Matches paths against the patterns. One matches whole names at any depth, and all below them."""

    def __init__(self, patterns: Iterable[str]) -> None:
        globs = [os.path.expanduser(pattern).replace("\\", "/").strip("/") for pattern in patterns]
        regexes = [fnmatch.translate(form.format(glob)) for glob in globs for form in ("*/{}", "*/{}/*")]
        self._pattern = re.compile("|".join(regexes), re.IGNORECASE) if regexes else None

    def match(self, root: PurePath | str, path: str) -> bool:
        return bool(self._pattern and self._pattern.match(f"/{root}/{path}".replace("\\", "/")))


def describe_mistakes(
    patterns: Iterable[str], left_out: Collection[str], projects: Collection[str]
) -> Iterator[str]:
    """Yield a warning for each pattern that names a project, or that matches none of the paths left out."""
    for pattern in patterns:
        one = Excludes([pattern])
        is_used = any(one.match("", path) for path in left_out)
        named = next((project for project in sorted(projects) if one.match("", project.rstrip("/\\"))), None)
        if named and not (is_used and "*" in pattern):
            yield (
                f"The `exclude` pattern {pattern} names the project {named}, but `exclude` is for the apps' "
                f'own files. To keep its chats out of snapshots, run `chatbak ignore "{named}"`.'
            )
        elif not is_used:
            yield f"The `exclude` pattern {pattern} matches no file of any app. See `chatbak sources`."
