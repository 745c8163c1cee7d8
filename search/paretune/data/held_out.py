"""Validation and test rows that come in tables of their own, and their overlap with the training rows."""

from enum import IntEnum

import numpy as np

from paretune.data.hints import WARNING

_MIN_ROWS = 10
_MIN_TRAINING_FRACTION = 0.1


class Role(IntEnum):
    """What a row's table was given for, ordered by how strictly it is held out."""

    DROPPED = -1
    TRAINING = 0
    VALIDATION = 1
    TEST = 2


def resolve_overlaps(roles: np.ndarray, duplicate_ids: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Returns the `roles` with each distinct row in one of them only, and the notes.

    A recurring row stays in the held-out table, unless that leaves too little to train on. A held-out table
    that is left with too few rows joins the training rows, which are then split as if it were not given.
    """
    roles, notes = roles.copy(), []
    original_counts = {role: np.sum(roles == role) for role in Role}

    def find_recurring(role: Role, other: Role) -> np.ndarray:
        return (roles == role) & np.isin(duplicate_ids, duplicate_ids[roles == other])

    def drop_rows(mask: np.ndarray, reason: str) -> None:
        roles[mask] = Role.DROPPED
        if mask.any():
            notes.append(f"Left out {mask.sum():,} {reason}.")

    for role in (role for role in (Role.TEST, Role.VALIDATION) if original_counts[role]):
        name, is_recurring = role.name.lower(), find_recurring(Role.TRAINING, role)
        remaining_count = np.sum(roles == Role.TRAINING) - is_recurring.sum()
        if remaining_count < max(_MIN_ROWS, _MIN_TRAINING_FRACTION * original_counts[Role.TRAINING]):
            drop_rows(find_recurring(role, Role.TRAINING), f"{name} rows that recur in the training table")
        else:
            drop_rows(is_recurring, "rows that recur in a held-out file")
        if np.sum(roles == role) < min(_MIN_ROWS, original_counts[role]):
            roles[roles == role] = Role.TRAINING
            notes.append(
                f"{WARNING}The {name} table has almost no rows of its own, so {name} rows are split off the "
                "training table instead."
            )
        elif role == Role.TEST:
            drop_rows(find_recurring(Role.VALIDATION, role), "validation rows that recur in the test table")
    return roles, notes


def describe_shared_groups(name: str, labels: np.ndarray, roles: np.ndarray) -> list[str]:
    """Notes on the values of the group column `name` that a held-out table shares with the training table."""
    notes = []
    for role in (Role.TEST, Role.VALIDATION):
        if not (groups := set(labels[roles == role]) - {""}):
            continue
        if shared := groups & set(labels[roles == Role.TRAINING]):
            notes.append(
                f"{WARNING}The {role.name.lower()} table shares {len(shared):,} of its {len(groups):,} groups of "
                f"{name!r} with the training table, such as {min(shared)!r}, so its scores are too good for "
                "new groups."
            )
    return notes
