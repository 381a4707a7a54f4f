"""The hash that JavaScript programs often use to name a folder after a path."""


def utf16_units(text: str) -> list[int]:
    """Return the numbers that JavaScript stores a string as. An emoji has two."""
    return list(memoryview(text.encode("utf-16-le", "surrogatepass")).cast("H"))


def string_hash(text: str) -> int:
    """Return Java's `String.hashCode`, as an unsigned number."""
    total = 0
    for unit in utf16_units(text):
        total = (total * 31 + unit) % 2**32
    return total
