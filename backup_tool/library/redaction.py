"""Masks the keys and tokens that can be told by their shape or by their name."""

import re
from functools import cache

MASK = "[REDACTED]"
# Each look ahead has a bound, or a long run of near misses would take minutes.
_SHAPES = (
    r"sk-(?=[\w-]{0,200}[0-9A-Z])[\w-]{20,}",  # OpenAI, Anthropic and their like
    r"[sr]k_(?:live|test)_\w{16,}|whsec_\w{20,}",  # Stripe
    r"gh[pousr]_\w{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}",
    r"(?:AKIA|ASIA)[0-9A-Z]{16}",
    r"AIza[\w-]{30,}|ya29\.[\w.-]{20,}|GOCSPX-[\w-]{20,}",  # Google
    r"xox[abeprs]-[\w-]{10,}|xapp-[\w-]{20,}|hooks\.slack\.com/services/[\w/]{20,}",
    r"(?:hf|npm|gsk|dop_v1)_[A-Za-z0-9]{30,}|pypi-[\w-]{50,}|xai-\w{40,}|SG\.[\w-]{16,}\.[\w-]{16,}",
    r"eyJ[\w-]{8,4000}+\.[\w-]{8,}\.[\w-]*",  # JSON web tokens
)
# In a tool call's JSON, a line break is a backslash and an n, and a quote has a backslash before it.
_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt]))"
_QUOTE = r"""(?:\\?["'])"""
_NAME = r"(?i:api[_-]?key|(?:access|secret|private|account)[_-]?key|secret|token|password|passwd|passphrase)"
_VALUE = r"[^\s\\\"'`,;&<>(){}\[\]$]"
_RULES = (
    r"()-----BEGIN [A-Z ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
    r"(?:[\w+/=\s\\:,.]|-(?!----))*+(?:-----END [A-Z ]+-----)?",
    rf"(){_START}(?:{'|'.join(_SHAPES)})",
    r"((?i:bearer|authorization: basic) )(?=[A-Za-z._~-]*[0-9=+/]|\w*[a-z][A-Z])[\w.~+/=-]{12,}",
    r"(://[^\s:/@]{0,100}:)[^\s/@\"'\\]{1,200}(?=@)",
    rf"({_NAME}{_QUOTE}? ?[:=] ?{_QUOTE}){_VALUE}[^\s\\\"']{{5,}}(?={_QUOTE})",
    # Without quotes it takes a digit, or the style of an environment file, to tell a secret from code.
    rf"({_NAME} ?[:=] ?)(?={_VALUE}{{0,200}}[0-9]){_VALUE}{{8,}}+(?![(\[])",
    rf"((?:KEY|SECRET|TOKEN|PASSWORD)=){_VALUE}{{6,}}+(?![(\[])",
)


def redact(text: str) -> tuple[str, int]:
    """The text, and how many secrets were masked in it."""
    total = 0
    for rule in _rules():
        text, found = rule.subn(rf"\1{MASK}", text)
        total += found
    return text, total


@cache
def _rules() -> list[re.Pattern[str]]:
    return [re.compile(rule, re.ASCII) for rule in _RULES]
