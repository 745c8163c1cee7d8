import dataclasses

import numpy as np
import pandas as pd
import pytest
from problems import make_linear_table, make_problem

from paretune.config.columns import InputColumn
from paretune.config.trial_config import TrainingConfig
from paretune.data.dataset import Split
from paretune.errors import InputError
from paretune.features.fold_data import FoldData
from paretune.features.preprocessor import Preprocessor

SEARCH = Split("search")
NUMERIC_ENCODINGS = ["standard", "robust", "piecewise", "periodic"]
TEXT_ENCODERS = ["tfidf", "pooled", "lstm"]


def compute_features(kind, training_values, new_values, **options):
    def make_inputs(values):
        return {"x": np.array(values, np.float32 if kind in ("number", "date") else object)[:, None]}

    columns = [InputColumn(name="x", kind=kind)]
    preprocessor = Preprocessor.fit(columns, make_inputs(training_values), TrainingConfig(**options))
    return preprocessor.transform(make_inputs(new_values), len(new_values))


def make_fold_data(problem, **options):
    return FoldData(problem.dataset, problem.config, SEARCH, TrainingConfig(**options))


@pytest.mark.parametrize("encoding", NUMERIC_ENCODINGS)
def test_held_out_rows_change_no_statistic(encoding):
    table = make_linear_table().assign(
        color=["red", "blue", "green", ""] * 50,
        day=pd.date_range("2024-01-01", periods=200),
        tags=["p|q", "q", "", "r|p"] * 50,
        note=[f"printer {n % 50} is down again, please come and help us" for n in range(200)],
        z=["p", "q", "q", "r"] * 50,
    )
    problem = make_problem(table, {"y": None, "z": {"class_weights": "balanced"}})
    dataset = problem.dataset
    is_training = np.isin(np.arange(200), dataset.get_training_rows(SEARCH))[:, None]

    def overwrite_held_out(arrays, number):
        return {
            name: np.where(is_training, values, "new words" if values.dtype == object else number)
            for name, values in arrays.items()
        }

    modified = dataclasses.replace(
        dataset,
        inputs=overwrite_held_out(dataset.inputs, 9.5),
        targets=overwrite_held_out(dataset.targets, 0),
    )
    expected = make_fold_data(problem, numeric_encoding=encoding)
    actual = make_fold_data(dataclasses.replace(problem, dataset=modified), numeric_encoding=encoding)
    np.testing.assert_equal(actual.to_arrays(), expected.to_arrays())
    for name in ("initial_outputs", "weights", "dummy_errors"):
        np.testing.assert_equal(getattr(actual, name), getattr(expected, name))


@pytest.mark.parametrize("encoding", NUMERIC_ENCODINGS)
@pytest.mark.parametrize("values", [[*range(99), np.nan], [3] * 30, [np.nan] * 30, [0, 1e30, -1e30] * 20])
def test_numeric_features_are_finite(encoding, values):
    features = compute_features("number", values, [np.nan, 0, 1e6, np.inf], numeric_encoding=encoding)
    assert np.isfinite(features["dense"]).all()


@pytest.mark.parametrize("encoding", NUMERIC_ENCODINGS)
@pytest.mark.parametrize(
    ("kind", "training_values", "new_values", "bound"),
    [
        ("number", [0] * 999 + [1e-6], [1e-6, 3, -3], 2.1),
        ("date", range(18700, 18740), [19100, 2_932_896, -700_000], 5.1),
        ("number", range(100), [1e30, -1e30], 10.1),
    ],
)
def test_features_of_out_of_range_values_are_bounded(encoding, kind, training_values, new_values, bound):
    features = compute_features(kind, training_values, new_values, numeric_encoding=encoding)
    assert np.abs(features["dense"]).max() < bound


def test_standard_encoding_is_linear_beyond_the_training_range():
    dense = compute_features("number", range(40), [0, 40, 80, 120], numeric_encoding="standard")["dense"]
    np.testing.assert_allclose(np.diff(dense[:, 0]), 40 / np.arange(40).std(), rtol=1e-5)


@pytest.mark.parametrize(("day_count", "extrapolates"), [(90, False), (365, False), (1100, True)])
def test_date_is_extrapolated_only_from_two_years_of_rows(day_count, extrapolates):
    days = range(19000, 19000 + day_count)
    dense = compute_features("date", days, range(19000, 19060 + day_count), numeric_encoding="standard")[
        "dense"
    ]
    seen, later = dense[:day_count], dense[day_count:]
    assert ((later > seen.max(axis=0) + 0.01) | (later < seen.min(axis=0) - 0.01)).any() == extrapolates


def test_missing_number_is_the_median_with_an_indicator():
    missing, median = compute_features("number", [1, 2, 9, np.nan], [np.nan, 2])["dense"]
    assert (missing - median).tolist() == [0, 1]


def test_weekday_features_repeat_each_week():
    dense = compute_features("date", range(19000, 19400), [19003, 19010, 19011])["dense"]
    np.testing.assert_allclose(dense[0, 1:3], dense[1, 1:3], atol=1e-5)
    assert np.abs(dense[1, 1:3] - dense[2, 1:3]).max() > 0.1


def test_unseen_category_or_tag_is_encoded_as_zeros():
    assert compute_features("category", ["p", "q"], ["q", "new"])["dense"].tolist() == [[0, 1], [0, 0]]
    tags = compute_features("tags", ["p q", "q"], ["q new", "", "q p"])
    assert tags["dense"].tolist() == [[0, 1], [0, 0], [1, 1]]
    embedded = compute_features("category", [f"c{n % 99}" for n in range(198)], ["c5", "new"])
    assert embedded["weights/0"].tolist() == [[1], [0]]


@pytest.mark.parametrize("encoder", TEXT_ENCODERS)
@pytest.mark.parametrize(
    ("text", "equivalent", "different"),
    [
        ("printer is down", "Printer,  IS down!", "refund my order"),
        ("принтер сломан", "ПРИНТЕР сломан", "верните деньги"),
        ("打印机坏了", "打印机 坏了。", "请退款"),
        ("เครื่องพิมพ์เสีย", " เครื่องพิมพ์เสีย", "ขอคืน"),
        ("الطابعة معطلة", "الطابعة، معطلة", "استرداد المال"),
    ],
)
def test_text_is_tokenized_in_any_script(encoder, text, equivalent, different):
    new_texts = [text, equivalent, different, ""]
    features = compute_features("text", [text, different, ""] * 3, new_texts, text_encoder=encoder)
    ids = features["ids/0"]
    assert ids[0].tolist() == ids[1].tolist() != ids[2].tolist()
    assert ids[0].any() and ids[2].any() and not ids[3].any()
    assert all(np.isfinite(values).all() for values in features.values())


@pytest.mark.parametrize("encoder", TEXT_ENCODERS)
def test_text_column_may_be_empty_in_training(encoder):
    features = compute_features("text", [""] * 9, ["", "a word"], text_encoder=encoder)
    assert all(np.isfinite(values).all() for values in features.values())


@pytest.mark.parametrize("kind", ["binary", "multiclass", "multilabel"])
@pytest.mark.parametrize(("class_weights", "ratio"), [(None, 1 / 3), ("balanced", 1), ({"RARE": 6}, 2)])
def test_class_weights_scale_the_row_weights(kind, class_weights, ratio):
    table = make_linear_table().assign(y=["rare", "common", "common", "common"] * 50)
    problem = make_problem(table, {"y": {"kind": kind, "class_weights": class_weights}})
    fold_data = make_fold_data(problem)
    is_rare, weights = fold_data.targets[:, -1] == 1, fold_data.weights[:, 0]
    assert weights[is_rare].sum() / weights[~is_rare].sum() == pytest.approx(
        ratio, rel=0.25 * (kind == "multilabel") + 0.05
    )


def test_row_weights_and_missing_labels_reach_training():
    table = make_linear_table()
    table = table.assign(w=[0, 1, 2, 5] * 50, z=table["y"].where(table["a"] < 0.5))
    problem = make_problem(table, ["y", "z"], {"weights": "w"})
    fold_data = make_fold_data(problem)
    rows = table.iloc[problem.dataset.source_rows[fold_data.training_rows]]
    assert len(problem.dataset.weights) == 150 and "w" in problem.ignored_columns
    for index, expected in enumerate([rows["w"], rows["w"] * rows["z"].notna()]):
        actual = fold_data.weights[fold_data.training_rows, index]
        np.testing.assert_allclose(actual, expected / expected.mean(), rtol=1e-5)
    assert not fold_data.weights[fold_data.validation_rows].any()


def test_negative_row_weight_is_reported_with_its_cell():
    with pytest.raises(InputError, match=r"\d, column 'w'"):
        make_problem(make_linear_table().assign(w=[1, -1] * 100), data={"weights": "w"})


def test_relative_mae_in_the_loop_is_relative_to_the_median():
    table = make_linear_table().assign(y=lambda table: table["y"].where(table["a"] > 0.7, 0))
    fold_data = make_fold_data(problem := make_problem(table))
    y_true = problem.dataset.targets["y"][fold_data.training_rows]
    assert fold_data.dummy_errors * fold_data.error_units == pytest.approx([np.abs(y_true).mean()])
