"""Names and values come from users and their files, and are shown as text and nothing else."""

import re

# Controls, which terminals obey and XML forbids; overrides of the direction; undecodable bytes.
_UNPRINTABLE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str) -> str:
    """One line, with the escapes of a Python string for what cannot be shown."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def shortened(text: str, most: int) -> str:
    """Keeps both ends."""
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-(most // 2) :]}"
