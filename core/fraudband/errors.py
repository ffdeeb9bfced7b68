"""The error that users see, and the rule that keeps card numbers out of what they see."""

import re

CARD_LIKE = r"\d(?:[ -]?\d){11,}"


class FraudbandError(Exception):
    """A problem that the user can mend. Its message is one line naming cause and fix."""


def mask_cards(text: str) -> str:
    """Hide every run of twelve or more digits, grouped or not."""
    return re.sub(CARD_LIKE, "[digits hidden]", text)


def one_line(text: object) -> str:
    """Make text from outside safe to print: no card numbers, line breaks or terminal escapes."""
    return mask_cards("".join(c if c.isprintable() else " " for c in str(text)))


def suggest(name: str, known: list[str]) -> str:
    """The hint that follows the report of an unknown name."""
    from difflib import get_close_matches

    nearest = get_close_matches(name, known, n=1)
    return f"did you mean {nearest[0]!r}?" if nearest else f"known are {', '.join(known[:30])}"
