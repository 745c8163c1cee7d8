"""Limits on the size of a table."""

from paretune.errors import InputError

LIMITS = {
    "rows": 10_000_000,
    "columns": 20_000,
    "cells": 200_000_000,
    "bytes when unpacked": 2_000_000_000,
    "characters in one row": 10_000_000,
    "cells in its sheets": 30_000_000,
}


def check(name: str, quantity: str, amount: int) -> None:
    if amount > LIMITS[quantity]:
        raise InputError(f"{name} has more than {LIMITS[quantity]:,} {quantity}, which is the limit.")


def check_shape(name: str, row_count: int, column_count: int) -> None:
    check(name, "rows", row_count)
    check(name, "columns", column_count)
    check(name, "cells", row_count * column_count)
