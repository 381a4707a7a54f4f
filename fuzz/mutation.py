"""Random changes to an input, the same for the same seed."""

import json
import random
from typing import Any

_ODD_VALUES = (
    *("null", "true", "0", "-1", "0.5", "1e999", "NaN", str(1 << 63), str(-(1 << 64)), "9" * 400),
    *('""', '"\\ud83d"', '"../x"', '"\\u0000"', "[]", "{}", "[null]", "[[]]", "[{}]", '{"a": {}}'),
    "[" * 300 + "]" * 300,
)


def mutate_json(data: bytes, seed: int) -> bytes | None:
    """Replace, repeat or remove one value in a document or in one of its lines. None if there is no JSON."""
    rng = random.Random(seed)
    for pieces in ([data], data.split(b"\n")):
        chosen = rng.randrange(len(pieces))
        try:
            top = [json.loads(pieces[chosen])]
            _change(_places(top), rng)
            pieces[chosen] = b"".join(json.dumps(value).encode() for value in top)
        except (ValueError, RecursionError):
            continue
        return b"\n".join(pieces)
    return None


def mutate_bytes(data: bytes, seed: int) -> bytes:
    rng, changed = random.Random(seed), bytearray(data)
    for _ in range(rng.randint(1, 4)):
        at, length = rng.randrange(len(changed) + 1), rng.choice((1, 1, 2, 4, 30, 600))
        changed[at : at + length] = rng.choice(
            (rng.randbytes(length), bytes(length), b"\xff" * length, b"", changed[at : at + length] * 2)
        )
    return bytes(changed)


def _places(top: list[Any]) -> list[tuple[Any, Any]]:
    """(container, key) of every value."""
    places: list[tuple[Any, Any]] = [(top, 0)]
    for holder, key in places:  # grows as it goes
        if isinstance(value := holder[key], dict | list):
            places += ((value, inner) for inner in (value if isinstance(value, dict) else range(len(value))))
    return places


def _change(places: list[tuple[Any, Any]], rng: random.Random) -> None:
    (holder, key), (other_holder, other_key), luck = rng.choice(places), rng.choice(places), rng.random()
    if luck < 0.15:
        del holder[key]
    else:
        text = json.dumps(other_holder[other_key]) if luck < 0.35 else rng.choice(_ODD_VALUES)
        holder[key] = json.loads(text)
