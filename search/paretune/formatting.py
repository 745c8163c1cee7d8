"""Formatting of numbers and of the user's text for display."""

import math


def format_number(value: float | None, significant: int = 3) -> str:
    """`significant` digits, but the integer part is never rounded."""
    if value is None or not math.isfinite(value):
        return "–"
    if value and not 1e-4 <= abs(value) < 1e9:
        return f"{value:.{significant - 1}e}"
    return f"{value:,.{count_decimals(value, significant)}f}"


def count_decimals(value: float, significant: int) -> int:
    return max(significant - 1 - math.floor(math.log10(abs(value))), 0) if value else 0


def escape_control_characters(text: object) -> str:
    """Escapes control characters, so that no cell can move the cursor or colour the screen."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))
