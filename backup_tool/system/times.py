"""Converts times. Inside chatbak they are milliseconds since 1970, and outside it ISO 8601 in UTC."""

import re
from datetime import UTC, date, datetime, time, timedelta

HOUR_MS = 3_600_000
DAY_MS = 24 * HOUR_MS
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_YEAR_3000_MS = 32_503_680_000_000
_SMALLEST_MS = 100_000_000_000  # 1973 in milliseconds, and the year 5138 in seconds
_NUMBER = re.compile(r"\s*\d+(?:\.\d*)?\s*")


def to_datetime(ms: int) -> datetime:
    return _EPOCH + timedelta(milliseconds=ms)


def to_ms(moment: datetime) -> int:
    since = moment - _EPOCH  # dividing it would take twice as long, for every message
    return since.days * DAY_MS + since.seconds * 1000 + since.microseconds // 1000


def to_iso(ms: int | None) -> str | None:
    return None if ms is None else to_datetime(ms).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def parse_period(text: str) -> tuple[int, int] | None:
    """Return the first and last instant of the day or minute that a user names, by default in local time."""
    text = text.strip().upper()
    if match := re.match(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)", text):
        text = f"{match[1]}-{match[2]:0>2}-{match[3]:0>2}{text[match.end() :]}"
    try:
        if len(text) <= len("2026-03-31"):
            first, last = (datetime.combine(date.fromisoformat(text), end) for end in (time.min, time.max))
            return to_ms(first.astimezone()), to_ms(last.astimezone())
        start = to_ms(datetime.fromisoformat(text).astimezone())
    except (ValueError, OverflowError, OSError):
        return None
    if "." in text:
        return start, start
    has_seconds = re.search(r"[T ]\d\d:\d\d:\d\d", text)
    return start, start + (999 if has_seconds else 59_999)


def parse_recent(text: str, now: int) -> tuple[int, int] | None:
    """Return the first and last instant of `today` or `yesterday`. An age like `7d` is one instant."""
    text = text.strip().lower()
    if age := re.fullmatch(r"([0-9]{1,4}) ?([hdw])", text):
        instant = now - int(age[1]) * {"h": HOUR_MS, "d": DAY_MS, "w": 7 * DAY_MS}[age[2]]
        return instant, instant
    if (days := {"today": 0, "yesterday": 1}.get(text)) is None:
        return None
    return parse_period((to_datetime(now).astimezone().date() - timedelta(days)).isoformat())


def parse_instant(value: object) -> int | None:
    """Return the instant in seconds, milliseconds or ISO 8601 text. A time with no zone is taken as UTC."""
    if isinstance(value, str):
        # Numbers first, as ISO 8601 can make a date of the 18th century out of thirteen digits.
        if "-" in value or not _NUMBER.fullmatch(value):
            return _parse_iso(value)
        value = float(value)
    if isinstance(value, bool) or not isinstance(value, (int, float)) or not 0 < value < _YEAR_3000_MS:
        return None
    ms = int(value if value >= _SMALLEST_MS else value * 1000)
    return ms if ms < _YEAR_3000_MS else None


def _parse_iso(text: str) -> int | None:
    try:
        moment = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        return None
    ms = to_ms(moment if moment.tzinfo else moment.replace(tzinfo=UTC))
    return ms if 0 < ms < _YEAR_3000_MS else None
