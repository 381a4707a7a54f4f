"""The user's `exclude` patterns."""

import fnmatch
import os
import re
from collections.abc import Iterable


class Excludes:
    """A pattern matches the end of a path, from the start of a name, and covers all that is below."""

    def __init__(self, patterns: Iterable[str]) -> None:
        globs = [os.path.expanduser(pattern).replace("\\", "/").strip("/") for pattern in patterns]
        regexes = [fnmatch.translate(form.format(glob)) for glob in globs for form in ("*/{}", "*/{}/*")]
        self._pattern = re.compile("|".join(regexes), re.IGNORECASE) if regexes else None

    def match(self, root: object, path: str) -> bool:
        return bool(self._pattern and self._pattern.match(f"/{root}/{path}".replace("\\", "/")))
