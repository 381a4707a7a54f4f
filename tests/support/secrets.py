"""Made-up keys in the shapes of real ones. They are built here so that no scanner flags the source."""

import random
import string


def letters(length, seed, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(seed).choices(alphabet, k=length))


GITHUB = "ghp_" + letters(36, 1)
ANTHROPIC = "sk-ant-api03-" + letters(93, 2) + "AA"
GOOGLE = "AIza" + letters(35, 3)
PASSWORD = letters(12, 4) + "7"
KEY_LINES = [letters(64, 5), letters(64, 6), letters(64, 7), letters(10, 8) + "=="]
PRIVATE_KEY = "\n".join(["-----BEGIN RSA PRIVATE KEY-----", *KEY_LINES, "-----END RSA PRIVATE KEY-----"])
OPENING = "Some made-up homes take a message's id from its first 80 letters, which no real app does. "
