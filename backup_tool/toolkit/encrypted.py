"""What can be told of a file that only its app can decrypt."""

HEAD = 32
"""This many of a file's first bytes tell one save from another."""

_SIZE_BITS = 40


def size_marks(head: bytes, size: int) -> tuple[set[str], set[str]]:
    """Return outline parts that the file has and lacks, such that a cut-off copy lacks one that it has.

    Each save encrypts anew, so a smaller file that starts the same was cut short. It is smaller if, after the
    same leading bits, its size has a 0 where the earlier size had a 1.
    """
    has, lacks = set[str](), set[str]()
    for bit in range(_SIZE_BITS):
        (has if size >> bit & 1 else lacks).add(f"{head.hex()}:{bit}:{size >> bit + 1}")
    return has, lacks
