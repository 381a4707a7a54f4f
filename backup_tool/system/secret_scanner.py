"""Finds keys, tokens and passwords in text or bytes. It never uses the network.

The shapes of the providers' keys are Kingfisher's rule set. That set has no rule for a value that only its
name gives away, nor for a key that was cut short, so those few patterns are here. Comments such as
`gitleaks:allow` have no effect. Kingfisher caches its compiled rules, in `KF_RULE_CACHE_DIR` if that is set.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING

from backup_tool.errors import ChatbakError

if TYPE_CHECKING:
    from kingfisher_sdk import Scanner

VERSION = 3
"""Raise this when the patterns change, so that the snapshots are scanned again."""
TEXT_MASK = "[REDACTED]"
"""What a reader is shown in place of a secret."""
_FILL = b"*~"
_SHORTEST_TEXT = 8
_LONG_WORD, _ENCODED_RUN = 20, 64
WORD_BYTES = bytes(byte for byte in range(128) if chr(byte).isalnum()) + b"+/_-"
"""Keys are made of these bytes, which are the letters of both kinds of base64."""


@dataclass(frozen=True, slots=True)
class SecretMatch:
    """One secret, and where it is in the scanned bytes."""

    start: int
    end: int
    kind: str
    """The name of the rule that found it, such as `github-pat`."""
    sure: bool
    """Its own shape shows that it is a secret. Otherwise only the words around it suggest so."""
    value: bytes = field(repr=False)
    """For a private key this is its lines of base64, however they were quoted or indented."""


def find_secrets(data: bytes) -> list[SecretMatch]:
    """Return the secrets in order of position. None overlaps another or crosses the end of a JSON string."""
    if len(data) < _SHORTEST_TEXT:
        return []
    view = without_escapes(data)
    found = [*_private_keys(view), *_by_rule_set(view), *_by_loose_shapes(view), *_by_context(view)]
    kept: list[SecretMatch] = []
    for match in sorted(found, key=lambda match: (match.start, not match.sure, -match.end)):
        if is_masked(match.value):
            continue
        if not kept or match.start >= kept[-1].end:
            kept.append(match)
        elif match.sure and not kept[-1].sure:
            kept[-1] = match
    return kept


def redact(text: str, *, sure_only: bool = False) -> tuple[str, int]:
    """Return the text with `[REDACTED]` in place of each secret, and how many there were."""
    data = text.encode("utf-8", "surrogatepass")
    matches = [match for match in find_secrets(data) if match.sure or not sure_only]
    if not matches:
        return text, 0
    pieces, position = [], 0
    for match in matches:
        pieces += [data[position : match.start], TEXT_MASK.encode()]
        position = match.end
    return b"".join([*pieces, data[position:]]).decode("utf-8", "surrogatepass"), len(matches)


def redact_title(title: str, *, sure_only: bool = False) -> str:
    """Mask a title, which the app or its reader has often cut from the first prompt.

    The scanner cannot recognise half a key, so a last word that may be one is dropped.
    """
    is_cut = title.endswith(("…", "..."))
    if is_cut and not sure_only:  # the cut may have taken a value's closing quote
        closed, found = redact(title.rstrip(".…") + '"')
        if found:
            title = closed.removesuffix('"') + "…"
    title = redact(title, sure_only=sure_only)[0]
    last = re.search(r"([A-Za-z0-9+/=_:@.-]*?)(?:…|\.\.\.)?$", title)
    assert last, "the pattern matches an empty end"
    word = last[1]
    if is_cut:
        may_be_key = not re.fullmatch(r"[A-Z]?[a-z]*", word)
    else:
        may_be_key = len(word) >= 16 and "." not in word and bool(re.search(r"[A-Za-z][0-9]+[A-Z]", word))
    return f"{title[: last.start()]}…" if may_be_key else title


def filler(length: int) -> bytes:
    """Return the mask for stored data. It needs no escaping, and is never taken for a secret."""
    return (_FILL * (length // 2 + 1))[:length]


def is_masked(text: bytes) -> bool:
    """Say whether some text has either kind of mask in it."""
    return _FILL * 2 in text or TEXT_MASK.encode() in text


_ESCAPED_SPACE = re.compile(rb"\\\\{0,7}(?:[nrt\n]|u00[01][0-9a-fA-F](?:\[[0-9;]{0,20}[mK])?)")
_COLOUR_CODE = re.compile(rb"\x1b\[[0-9;]{0,20}[mK]")
# Kingfisher would take a text with zeros or a byte order mark for UTF-16, and give other offsets.
_CONTROLS = bytes([*range(9), 11, 12, *range(14, 32), 127, 254, 255])
_WITHOUT_CONTROLS = bytes.maketrans(_CONTROLS, b"\n" * len(_CONTROLS))


def without_escapes(data: bytes) -> bytes:
    """Return as many bytes, with line breaks for control characters and their JSON escapes.

    Otherwise the `n` of `\\n` would be a part of the word that follows it.
    """
    # `replace` is many times faster than a pattern, so it takes the commonest escapes first.
    data = data.replace(b"\\\\n", b"\n\n\n").replace(b"\\n", b"\n\n")
    for escape in (_ESCAPED_SPACE, _COLOUR_CODE):
        data = escape.sub(lambda found: b"\n" * len(found[0]), data)
    return data.translate(_WITHOUT_CONTROLS)


@cache
def _scanner() -> "Scanner":
    """Load the rules. Compiling them takes seconds, so Kingfisher keeps the result in the user's cache."""
    try:
        from kingfisher_sdk import Scanner
    except ImportError as error:
        raise ChatbakError(
            f"Secrets cannot be found or masked, as kingfisher-secret-scanner does not load: {error}",
            "Install chatbak again. To read a chat meanwhile, with its secrets, pass --no-redact.",
        ) from error

    return Scanner(base64=False)


def _by_rule_set(view: bytes) -> Iterator[SecretMatch]:
    # The rules allow for one backslash before a quote, but JSON inside JSON has three.
    findings = _scanner().scan(_with_words_ended(view).replace(b'\\\\\\"', b'"  "'))
    has_sure = any(finding.visible and finding.confidence == "high" for finding in findings)
    for finding in findings:
        kind = re.sub(r"^.*/|^betterleaks\.|\.[0-9]+$", "", finding.rule_id)
        # Kingfisher hides the other halves of a credential. Most are names, but one is AWS's secret key.
        if kind == "private-key" or not (finding.visible or "secret" in kind):
            continue
        start, end = finding.location["start_offset"], finding.location["end_offset"]
        value = _UNQUOTED.search(view, start, end)
        if value and not _is_inside_encoded_data(view, start, end):
            is_sure = finding.confidence == "high" or (has_sure and not finding.visible)
            yield SecretMatch(*value.span(), kind, is_sure and value.end() >= end - 2, value[0])


_UNQUOTED = re.compile(rb"""[^"'\\\n]+""")
_PUNCTUATION = b".,:)]}>!?*&<|" + bytes(range(128, 256))
_CLASS_OF = dict.fromkeys(WORD_BYTES + b"=", b"w") | dict.fromkeys(_PUNCTUATION, b".")
_CLASSES = b"".join(_CLASS_OF.get(byte, b" ") for byte in range(256))
_WORD_THEN_PUNCTUATION = b"w" * _LONG_WORD + b"."


def _with_words_ended(view: bytes) -> bytes:
    """Put a space for the punctuation after a long word: rules made for code miss a key in a sentence."""
    classes, ended = view.translate(_CLASSES), bytearray(view)
    at = 0
    while (start := classes.find(_WORD_THEN_PUNCTUATION, at)) >= 0:
        at = start + _LONG_WORD
        is_inside_key = view[at] in b".:|" and classes[at + 1 : at + 2] == b"w"
        if not is_inside_key:
            ended[at] = ord(" ")
    return bytes(ended)


def _is_inside_encoded_data(view: bytes, start: int, end: int) -> bool:
    """Say whether this is a chance match in an image or in encrypted thinking, which a mask would ruin."""
    around = (view[max(start - _ENCODED_RUN, 0) : start], view[end : end + _ENCODED_RUN])
    return any(len(side) == _ENCODED_RUN and not side.translate(None, WORD_BYTES) for side in around)


_KEY_HEADER = re.compile(rb"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----")
# Between two lines there may be quotes, a line number, a diff's sign or the header of an encrypted key.
# A plus is a diff's sign unless the line needs it to have its usual 64 or 70 letters.
_KEY_LINE = re.compile(
    rb"""(?:[\s"',\\>#|-]|\+(?!(?:[\w+/]{63}|[\w+/]{69})(?![\w+/=]))"""
    rb"""|[0-9]{1,6}(?:\s|\xe2\x86\x92)|[A-Z][\w-]{1,20}: [^\n"]{0,80}){0,200}+"""
    rb"(?P<line>[A-Za-z0-9+/]{20,}+={0,2}|[A-Za-z0-9+/=]++(?=[\s\"',\\+0-9\xe2\x86\x92]{0,40}-----END))"
)
_KEY_FOOTER = re.compile(rb"\s*-----END [A-Z0-9 ]{0,50}-----")


def _private_keys(view: bytes) -> Iterator[SecretMatch]:
    """Find private keys, also without their end. The rule set's match would run on into later messages."""
    for header in _KEY_HEADER.finditer(view):
        lines, end = [], header.end()
        while not _KEY_FOOTER.match(view, end) and (found := _KEY_LINE.match(view, end)):
            if found["line"] == b"END":
                break
            lines.append(found["line"])
            end = found.end()
        if lines:
            footer = _KEY_FOOTER.match(view, end)
            yield SecretMatch(
                header.start(), footer.end() if footer else end, "private-key", True, b"\n".join(lines)
            )


# Each pattern starts with fixed letters, which is many times faster, and each repeat has a bound.
_QUOTE = rb"""\\{0,7}["']"""
_IS = rb"[ \t]{0,40}(?::=|=>|[:=])[ \t]{0,40}"
_LETTER = rb"""[^\s\\"'`,;&<>(){}\[\]$]"""
_QUOTED = rb"""%b(?P<quoted>(?![:*])%b[^\\"'\n]{0,500}+)%b""" % (_QUOTE, _LETTER, _QUOTE)
_BARE = rb"(?P<bare>(?![=:*])%b{4,500}+)(?![(\[])" % _LETTER
_ASSIGNED = rb"(?:(?:%b)?%b%b|%b%b)" % (_QUOTE, _IS, _QUOTED, _IS, _BARE)
_NAMES = (
    ("password", rb"pass(?:word|wd|phrase|(?<=[_.-]pass))"),
    ("password", rb"pwd(?<=[_.-]pwd)"),
    ("secret", rb"secret"),
    ("token", rb"token"),
    ("key", rb"key(?:_base)?"),
)
_KEY_NAME_START = re.compile(rb"(?:api|access|secret|private|account|master)[_-]?$")
_HEADERS = (
    rb"bearer +(?P<value>[\w.~+/=-]{12,4000}+)",
    rb"authorization(?:%b)?: *(?:%b)?(?:basic|token|apikey) +(?P<value>[\w.~+/=-]{8,4000}+)"
    % (_QUOTE, _QUOTE),
)
_USER_OPTION = rb"-u(?:ser)?(?<![\w]-u)[ =]?(?:%b)?[\w.@-]{1,100}:(?P<value>%b{1,200}+)" % (_QUOTE, _LETTER)
_URL_PASSWORD = rb"""://[^\s:/@"']{0,100}:(?P<value>(?![$<{*])[^\s/@"'\\]{1,200}+)@"""
_SHAPES = (
    # The rule set knows only some of these keys, and only whole.
    ("api-key", rb"sk-(?<![\w+/-]sk-)[\w-]{16,500}+"),
    # The rule set finds an AWS key id only if its secret key is nearby.
    ("aws-access-token", rb"A[KS]IA(?<![\w+/-]A.IA)[A-Z0-9]{16}(?![\w+/-])"),
)


def _by_context(view: bytes) -> Iterator[SecretMatch]:
    """Find the values that the words before them give away."""
    lower = view.lower()
    for kind, name in _NAMES:
        for found in re.finditer(name + _ASSIGNED, lower):
            start, end = found.span("quoted" if found["quoted"] else "bare")
            if _is_assigned_secret(kind, view, found):
                yield SecretMatch(start, end, kind, False, view[start:end])
    for header in _HEADERS:
        for found in re.finditer(header, lower):
            start, end = found.span("value")
            if re.search(rb"[0-9=+/]|[a-z][A-Z]", view[start:end]):
                yield SecretMatch(start, end, "authorization", False, view[start:end])
    for found in re.finditer(_USER_OPTION, view):
        if b"curl" in lower[max(found.start() - 500, 0) : found.start()]:
            yield SecretMatch(*found.span("value"), "password", False, found["value"])
    for found in re.finditer(_URL_PASSWORD, view):
        yield SecretMatch(*found.span("value"), "password", False, found["value"])


def _by_loose_shapes(view: bytes) -> Iterator[SecretMatch]:
    for kind, shape in _SHAPES:
        for found in re.finditer(shape, view):
            if re.search(rb"[A-Z]|[a-z0-9]{16}", found[0]) and not found[0].endswith(b"EXAMPLE"):
                is_whole = kind != "api-key" or len(found[0]) >= 32
                is_sure = is_whole and bool(re.search(rb"[0-9]", found[0]))
                yield SecretMatch(*found.span(), kind, is_sure, found[0])


def _is_assigned_secret(kind: str, view: bytes, found: re.Match[bytes]) -> bool:
    """Say whether a value is a secret, and not code such as `token = read_token` or `password: string`."""
    is_variable = bool(re.match(rb"[A-Z_]+=\S", view[found.start() : found.end()]))
    before = view[max(found.start() - 10, 0) : found.start()].lower()
    if kind == "key" and not (_KEY_NAME_START.search(before) or (is_variable and before.endswith(b"_"))):
        return False
    if value := found["quoted"]:
        return kind == "password" or (len(value) >= 6 and b" " not in value)
    value = found["bare"]
    if is_variable:
        return kind == "password" or len(value) >= 6
    return len(value) >= (6 if kind == "password" else 8) and bool(re.search(rb"[0-9]", value))
