import numpy as np
import pandas as pd
import pytest

from paretune.config.data import Dialect
from paretune.errors import InputError
from paretune.io.cells import normalize_label, unify_labels
from paretune.io.reading import read_table


def make_column(values, name="x", fallback=None, **options):
    return read_table(pd.DataFrame({name: values}), Dialect(**options), fallback)


def test_missing_markers_are_missing_numbers_but_real_labels():
    values = ["007", "NA", "None", "n/a", "?", ""]
    np.testing.assert_array_equal(make_column(values).read_numbers("x"), [7] + [np.nan] * 5)
    assert make_column(values).read_labels("x").tolist() == values


def test_booleans_are_numbers():
    assert make_column(["Yes", "no", "TRUE", "0"]).read_numbers("x").tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize("value", ["oops", "no", "inf", "-Infinity", "1e39", "0x10", "1,5"])
def test_invalid_number_is_named(save, value):
    with pytest.raises(InputError, match=f"line 4, column 'x': '{value}'"):
        read_table(save(f"x;y\n1.5;1\n2.5;1\n{value};1\n")).read_numbers("x")


def test_an_ambiguous_decimal_mark_is_resolved_by_option_evidence_or_fallback():
    comma = Dialect(decimal=",")
    with pytest.raises(InputError, match="--decimal"):
        make_column(["1,234"]).read_numbers("x")
    assert make_column(["1,234"], decimal=".", fallback=comma).read_numbers("x")[0] == 1234
    assert make_column(["1,234", "0.5"], fallback=comma).read_numbers("x")[0] == 1234
    assert make_column(["1,234"], fallback=comma).read_numbers("x")[0] == 1.234
    assert make_column(["1,234", "0,5"]).dialect.decimal == ","


@pytest.mark.parametrize("space", [" ", "\u00a0", "\u202f"])
def test_spaces_between_thousands(save, space):
    table = read_table(save(f"x;y\n2{space}874,58;1\n−1{space}736,3;2\n"))
    assert table.read_numbers("x").tolist() == [2874.58, -1736.3]


def test_a_point_is_ambiguous_only_between_semicolons(save):
    assert read_table(save("x,y\n1.234,1\n")).read_numbers("x")[0] == 1.234
    with pytest.raises(InputError, match="--decimal"):
        read_table(save("x;y\n1.234;1\n")).read_numbers("x")


@pytest.mark.parametrize(
    "text",
    ["1970-02-13", "1970/2/13", "13.02.1970", "2/13/70", "13 Feb 1970", "February 13, 1970", "19700213",
     "1970-02-13T02:00:00+02:00", "2/13/1970 12:00 AM", "13/02/1970 00.00.00"],
)  # fmt: skip
def test_dates(text):
    np.testing.assert_array_equal(make_column([text, "", "NA"]).read_days("x"), [43, np.nan, np.nan])


def test_the_order_of_day_and_month_is_never_guessed():
    with pytest.raises(InputError, match="--day-first"):
        make_column(["01/02/1970"]).read_days("x")
    with pytest.raises(InputError, match="'01/13/1970' is not a date with the day first"):
        make_column(["13/01/1970", "14/01/1970", "01/13/1970"]).read_days("x")
    assert make_column(["01/02/1970"], day_first=False).read_days("x")[0] == 1
    assert make_column(["01/02/1970"], fallback=Dialect(day_first=True)).read_days("x")[0] == 31
    assert make_column(["01/02/1970", "13/01/1970"]).dialect.day_first is True


def test_finding_columns():
    table = read_table(pd.DataFrame({"Sale  Price": [1], "ab": [1], "AB": [1]}))
    assert (table.find_column(" sale price"), table.find_column("AB"), table.has_column("sale")) == (
        "Sale  Price",
        "AB",
        False,
    )
    with pytest.raises(InputError, match="Did you mean 'Sale  Price'"):
        table.find_column("SalePrise")
    with pytest.raises(InputError, match="could be 'ab' or 'AB'"):
        table.find_column("Ab")


def test_label_keys():
    assert normalize_label(" Cafe\u0301  AU lait") == normalize_label("café au lait")
    assert normalize_label("1.0") == normalize_label("1")
    assert normalize_label("007") != normalize_label("7")


def test_unifying_labels():
    labels = ["red", "Red", "Red", "BLUE", "blue", "Blue", ""]
    assert unify_labels(labels, ["blue", "BLUE"]).tolist() == ["Red"] * 3 + ["BLUE", "blue", "blue", ""]
    assert unify_labels([]).tolist() == []
