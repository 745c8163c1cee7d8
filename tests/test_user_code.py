"""The source text that stands for a plain function in a run directory."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest

from paretune.user_code import UserCode, make_reference


def scale(value, factor):
    return value * factor


def capture_factor(factor):
    def apply_factor(value):
        return value * factor

    return apply_factor


def bind_default(constant):
    def apply_factor(value, factor=constant, *, offset=constant - constant):
        return value * factor + offset

    return apply_factor


def store_function(function):
    """As a later process finds it: the source text, without the pickle."""
    functions = {}
    reference = make_reference(function, "loss", functions)
    return UserCode(UserCode.read([reference], Path(), functions).sources), reference


@pytest.mark.parametrize(
    "create_function",
    [
        lambda factor: (lambda value: value * 2) if factor == 2 else (lambda value: value * 3),
        lambda factor: lambda value: value * factor,
        lambda factor: partial(scale, factor=factor),
        lambda factor: partial(scale, factor=np.full(3, factor)),
        lambda factor: capture_factor(np.full(3, factor)),
        bind_default,
    ],
)
def test_source_changes_exactly_when_a_constant_does(create_function):
    first, repeated, changed = (store_function(create_function(factor))[0].sources for factor in (2, 2, 3))
    assert first == repeated != changed


@pytest.mark.parametrize(
    "function", [partial(scale, factor=3), capture_factor(np.float64(3)), bind_default(3)]
)
def test_stored_source_computes_the_same_values(function):
    code, reference = store_function(function)
    assert code.load_function(reference)(5) == 15
