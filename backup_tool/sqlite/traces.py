"""Overwrites credentials in bytes that no row accounts for, but that are kept as a chat's last trace.

There is no schema to go by, so this knows a credential by today's values, by the key of a deleted row, by
the name of a JSON member or a variable, and by a few shapes.
"""

import re
from collections.abc import Iterable, Iterator, Sequence

from backup_tool.sqlite.credentials import NO_LOGINS
from backup_tool.sqlite.excerpts import Rows
from backup_tool.sqlite.image import Image
from backup_tool.sqlite.layout import NODE_KINDS, Layout, Range, number_at
from backup_tool.sqlite.names import PRIVATE_EDITOR_KEYS, is_about_chats, is_private_editor_row
from backup_tool.sqlite.record_format import RecordField, fields_of

FILLER = b"*"
_MOST_VALUES, _NEEDLE = 200, 16
_ONE_WORD = re.compile(rb"[^\s{\[/]\S{7,}")
_BARE = re.compile(rb"[\w+/=.~@:-]+")
_TOKEN_BYTES = bytes(byte for byte in range(128) if chr(byte).isalnum()) + b"+/=._~-"

# In a deleted row, the key follows a few bytes of header, and the value runs on to the next control byte.
_TEXT = re.compile(rb"[^\x00-\x08\x0b\x0c\x0e-\x1f]*(?:(?:\0[\t\n\r -~]){4,})?")  # the end is for UTF-16
_UTF16_TEXT = re.compile(rb"(?:[\t\n\r -~]\0){6,}[\t\n\r -~]?")
_CLASSES = bytes(ord("t") if byte >= 32 or byte in b"\t\n\r" else ord("c") for byte in range(256))
_CONTROL_THEN_TEXT = re.compile(rb"ctttttt")
_KEY = re.compile(rb"[^\x00-\x1f]{0,6}?(?P<key>[\w./:-]{6,200}+)")
_LONGEST_HEADER = 7
_CREDENTIAL_IN_KEY = re.compile(rb"auth[/._:]|token(?!s|_?count|iz)|api[_.-]?key|secret|passw|credential")

# These are searched for in lower case. Each starts with fixed letters, which is many times faster.
_VALUE = rb"""(?:\\{0,7}"\s{0,4}:\s{0,4}\\{0,7}"(?P<member>[^"\\\0]++)|=(?P<variable>[^\s"'\\\0]{8,}+))"""
_NAMES = (b"key", b"token", b"secret", b"password", b"authorization", b"cookie", b"credentials?")
_NAMED_VALUES = [re.compile(name + _VALUE) for name in _NAMES]
_SHAPES = [
    re.compile(shape)
    for shape in (
        rb"eyJ[\w-]{8,}+\.[\w-]{8,}+[\w.-]*+",
        rb"sk-(?<![\w-]sk-)[\w-]{16,}+",
        rb"A[KS]IA[A-Z0-9]{16}",
        rb"AIza[\w-]{30,}+",
        rb"gh[pousr]_\w{30,}+",
        rb"Bearer [\w.~+/=-]{12,}+",
    )
]


class Traces:
    """Finds and overwrites what is left of one database's credentials outside its rows."""

    def __init__(self, logins: Sequence[Rows], current_values: Iterable[bytes] = ()) -> None:
        self._has_logins = logins != NO_LOGINS
        # Among chats, a prefix alone would also pick the last traces of a chat's own rows.
        listed = (rows.prefix for rows in logins if rows.prefix and not rows.among_chats)
        prefixes = (*PRIVATE_EDITOR_KEYS, *listed)
        self._listed_keys = [prefix.encode() for prefix in prefixes]
        values = (value.replace(b"\0", b"") for value in current_values)  # UTF-16 is searched as ASCII
        words = dict.fromkeys(value.strip(b'"') for value in values if _ONE_WORD.fullmatch(value))
        # Both ends, since a value may lie across two pages.
        self._needles = {
            end for word in list(words)[:_MOST_VALUES] for end in (word[:_NEEDLE], word[-_NEEDLE:])
        }
        self._leads: list[int] = []
        self._wiped: set[int] = set()
        self._login_widths: set[int] = set()

    def note_overflow_of_rows_in(self, data: bytes) -> None:
        """Remember where each deleted credential row in these bytes seems to go on."""
        self._leads += [number_at(data, end) for _, end in self._rows(data)]

    def note_login_table_page(self, page: bytes, column_count: int) -> None:
        """Remember where any row that this page once held seems to go on, and what such rows look like."""
        self._leads += [
            number_at(page, text.end()) for text in re.finditer(rb"t{16,}+", page.translate(_CLASSES))
        ]
        self._login_widths |= {column_count, 2}  # an index entry has one column and a rowid

    def survey(self, image: Image, is_loose: bytearray) -> None:
        """Find the overflow pages of deleted credential rows among the pages that no table uses."""
        if not self._has_logins:
            return
        layout = Layout(image)
        for stretch in re.finditer(rb"[^\0]+", is_loose):
            for number, page in image.numbered_pages(*stretch.span()):
                if page[0] or number_at(page, 0) > image.page_count:  # or else it is overflow itself
                    self.note_overflow_of_rows_in(page)
                if self._was_of_login_table(layout, number, page):
                    self._wiped.add(number)
                    self._leads += [cell.first_overflow for cell in layout.cells(number, page)]
        trunks = {trunk: leaves[:1] for trunk, leaves in layout.freelist()}
        while self._leads:
            number = self._leads.pop()
            if not 1 < number <= image.page_count or not is_loose[number] or number in self._wiped:
                continue
            page = image.page(number)
            if page and page[0] not in NODE_KINDS:
                self._wiped.add(number)
                # A page that became a trunk has lost its link, but lists the page that was freed next.
                self._leads += trunks.get(number, [number_at(page, 0)])
        # A trunk has lost its header too, so it is judged by that neighbour.
        self._wiped.update(trunk for trunk, first in trunks.items() if self._wiped.intersection(first))

    def _was_of_login_table(self, layout: Layout, number: int, page: bytes) -> bool:
        """Say whether a freed page has only rows that are as wide as logins, and that have no words."""
        if not self._login_widths or not layout.looks_like_node(number, page):
            return False
        records = [fields_of(cell.local_part(page)) for cell in layout.cells(number, page)]
        return bool(records) and all(len(each) in self._login_widths and is_bare(each) for each in records)

    def overwritten(self, number: int, page: bytes, start: int = 0) -> bytes:
        """Return an unused page with its credentials overwritten. What is before `start` stays."""
        if number in self._wiped:
            return page[: max(start, 4)].ljust(len(page), b"\0")
        return page[:start] + self.masked(page[start:])

    def masked(self, data: bytes) -> bytes:
        """Return as many bytes, with filler in the place of each credential."""
        masked = bytearray(data)
        for start, end in self._ranges(data):
            masked[start:end] = FILLER * (end - start)
        return bytes(masked)

    def are_in(self, data: bytes) -> bool:
        """Say whether `masked` would change these bytes."""
        return next(self._ranges(data), None) is not None

    def _ranges(self, data: bytes) -> Iterator[Range]:
        if not self._has_logins:
            return
        yield from self._ascii_ranges(data)
        if b"\0" not in data.strip(b"\0")[4:]:  # which spares most pages of text the slower search
            return
        for text in _UTF16_TEXT.finditer(data):
            header = data[max(0, text.start() - _LONGEST_HEADER - 4) : text.start()]
            for start, end in self._ascii_ranges(header + text[0][::2]):
                if end > len(header):
                    first, last = max(0, start - len(header)), end - len(header) - 1
                    yield text.start() + 2 * first, text.start() + 2 * last + 1

    def _ascii_ranges(self, data: bytes) -> Iterator[Range]:
        yield from self._rows(data)
        lower = data.lower()
        for pattern in _NAMED_VALUES:
            yield from (found.span(found.lastgroup or 0) for found in pattern.finditer(lower))
        for shape in _SHAPES:
            yield from (found.span() for found in shape.finditer(data))
        for needle in self._needles:
            for start in _occurrences(needle, data):
                end = len(data) - len(data[start + len(needle) :].lstrip(_TOKEN_BYTES))
                yield len(data[:start].rstrip(_TOKEN_BYTES)), end

    def _rows(self, data: bytes) -> Iterator[Range]:
        """Yield the key and the value of each deleted row that is a credential by its key."""
        starts = []
        for key in self._listed_keys:
            for start in _occurrences(key, data):
                if min(data[max(0, start - _LONGEST_HEADER) : start], default=0) < 32:
                    starts.append(start)
        # An overflow page has a page number before its text, which is no row's header.
        for control in _CONTROL_THEN_TEXT.finditer(data.translate(_CLASSES), 4):
            if found := _KEY.match(data, control.start() + 1):
                key, after = found["key"], data[found.end() : found.end() + 1]
                if is_private_editor_row(key.decode(), after) or _names_a_credential(key):
                    starts.append(found.start("key"))
        for start in starts:
            text = _TEXT.match(data, start)
            yield start, text.end() if text else start


def is_bare(fields: Sequence[RecordField]) -> bool:
    """Say whether a row has only ids, numbers and tokens: no sentence, JSON or packed data."""
    return all(_BARE.fullmatch(field.value) for field in fields if field.value)


def _occurrences(needle: bytes, data: bytes) -> Iterator[int]:
    start = data.find(needle)
    while start >= 0:
        yield start
        start = data.find(needle, start + len(needle))


def _names_a_credential(key: bytes) -> bool:
    """Say whether a key names a credential. Nothing marks where it ends, so whole words cannot be used."""
    found = _CREDENTIAL_IN_KEY.search(key.lower())
    return found is not None and not is_about_chats(key[: found.start()].decode())
