"""Makes users' text safe to print."""

import re


def printable(text: str) -> str:
    """Return the text with its control characters escaped, so that it can't drive a terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def one_line(text: str, length: int) -> str:
    """Return the text, printable, on one line, and cut to `length` characters."""
    text = printable(" ".join(text.split()))
    return text if len(text) <= length else f"{text[: length - 1]}…"
