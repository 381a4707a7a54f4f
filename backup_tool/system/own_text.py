"""Finds the encoding of a text file that people write themselves. PowerShell saves those as UTF-16.

An app's own files never come through here: the apps read only UTF-8, and so does `jsontext`.
"""

import codecs


def encoding_of(start: bytes) -> str:
    """Return the encoding that a file's byte order mark names, or UTF-8 if it has none."""
    return "utf-16" if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
