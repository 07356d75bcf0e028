"""Formatting of values in messages."""

from collections.abc import Sequence


def format_examples(items: Sequence[object], limit: int = 3) -> str:
    """Return the first `limit` items and the number of the others, as in `a, b, c and 4 more`."""
    remainder = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(map(str, items[:limit])) + remainder
