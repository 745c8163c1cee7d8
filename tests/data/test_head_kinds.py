"""Checks that every class in `HEAD_KINDS` must pass."""

import typing

import keras
import numpy as np
import pytest
import tensorflow as tf
from problems import make_all_heads_problem, make_linear_table, make_problem

from paretune.config.schema import LOSSES, HeadKind
from paretune.data.heads import HEAD_KINDS
from paretune.data.ops import NUMPY
from paretune.data.sources import Columns
from paretune.metrics.functions import METRICS, Outcome
from paretune.networks.keras_ops import KERAS
from paretune.networks.losses import Losses
from paretune.storage.records import Diagnostics

VARIANTS = [(kind, {}) for kind in HEAD_KINDS] + [
    ("regression", {"objective": "rmse", "loss": "huber"}),
    ("regression", {"transform": "log"}),
    ("regression", {"output_activation": "relu"}),
    ("score", {"objective": "mae"}),
    ("multiclass", {"objective": "accuracy"}),
]


class Case(typing.NamedTuple):
    head: typing.Any
    y_true: np.ndarray
    scaling: typing.Any
    outputs: np.ndarray
    y_score: np.ndarray


@pytest.fixture(scope="module", params=VARIANTS, ids=str)
def case(request):
    kind, options = request.param
    dataset = make_all_heads_problem(0.2, **{kind: options}).dataset
    head = next(head for head in dataset.heads if head.name == kind)
    y_true, _ = dataset.take_targets(head, np.arange(len(dataset.weights)))
    scaling = head.fit_scaling(y_true)
    outputs = np.random.default_rng(0).normal(size=(len(y_true), head.units)).astype(np.float32)
    return Case(head, y_true, scaling, outputs, head.decode_outputs(NUMPY, outputs, scaling))


def compute_losses(case, outputs, custom_losses=None):
    targets = case.head.encode_targets(case.y_true, case.scaling)
    arguments = (outputs, targets, [[case.scaling.center]], [[case.scaling.scale]])
    return Losses([case.head], custom_losses or {})(*(tf.cast(array, tf.float32) for array in arguments))


def test_registry_matches_the_config_schema():
    assert set(HEAD_KINDS) == set(typing.get_args(HeadKind))
    assert {loss for kind in HEAD_KINDS.values() for loss in kind.losses} == set(LOSSES)
    assert {metric for kind in HEAD_KINDS.values() for metric in kind.metrics} == set(METRICS)


def test_shapes_agree(case):
    head, weights = case.head, np.ones(len(case.y_true))
    assert case.y_true.shape[1] == head.target_width
    assert head.predict_targets(case.y_score).shape == case.y_true.shape
    assert head.expand_targets(case.y_true).shape == case.y_score.shape
    assert head.fit_initial_output(case.y_true, weights).shape == (head.units,)
    shapes = {metric: constant.shape for metric, constant in head.fit_constants(case.y_true, weights).items()}
    assert shapes == dict.fromkeys(head.metrics, (head.units,))


def test_keras_decodes_like_numpy(case):
    outputs = keras.Input((case.head.units,))
    model = keras.Model(outputs, case.head.decode_outputs(KERAS, outputs, case.scaling))
    np.testing.assert_allclose(model(case.outputs), case.y_score, rtol=1e-5, atol=1e-5)


def test_error_in_the_loop_is_the_monitored_metric(case):
    head, metric = case.head, METRICS[case.head.monitored_metric]
    score = metric.compute(Outcome(head, case.y_true, case.y_score), np.ones(len(case.y_true)))
    losses, errors = compute_losses(case, case.outputs)
    unit = case.scaling.scale ** (2 if head.monitored_metric == "mse" else 1)
    assert losses.shape == errors.shape == (len(case.y_true), 1)
    assert np.mean(errors) * unit == pytest.approx(1 - score if metric.maximize else score, rel=1e-4)


def test_minimizing_the_loss_recovers_the_targets(case):
    outputs = tf.Variable(np.ones_like(case.outputs))

    @tf.function(autograph=False)
    def descend(learning_rate):
        (gradient,) = tf.gradients(compute_losses(case, outputs)[0], outputs)
        outputs.assign_sub(learning_rate * tf.sign(gradient))

    for learning_rate in np.geomspace(0.2, 1e-4, 300, dtype=np.float32):
        descend(tf.constant(learning_rate))
    y_pred = case.head.predict_targets(case.head.decode_outputs(NUMPY, outputs.numpy(), case.scaling))
    # Rows that overshoot into the flat part of a relu get no gradient.
    assert np.isclose(y_pred, case.y_true, rtol=0.01, atol=0.01).mean() > 0.9


def test_custom_loss_gets_encoded_targets(case):
    losses, _ = compute_losses(
        case, case.outputs, {case.head.name: lambda y_true, _: tf.cast(y_true, "float32")}
    )
    expected = case.head.encode_targets(case.y_true, case.scaling).mean(axis=1)
    np.testing.assert_allclose(losses[:, 0], expected, rtol=1e-5)


def test_diagnostics_cover_every_row(case):
    head, pair = case.head, (case.y_true, case.head.predict_targets(case.y_score))
    diagnostics = Diagnostics(**{field: {"y": value} for field, value in head.diagnose(pair, pair).items()})
    if head.column.labels:
        confusion = np.array(diagnostics.confusion["y"])
        true_positives, predicted_positives, actual_positives = head.count_labels(confusion)
        y_true, y_pred = map(head.expand_targets, pair)
        for counts, indicators in [
            (true_positives, y_true * y_pred),
            (predicted_positives, y_pred),
            (actual_positives, y_true),
        ]:
            assert counts[-head.units :].tolist() == indicators.sum(axis=0).tolist()
        assert len(head.select_confusion(confusion, np.array([1]))) == 1
    else:
        assert diagnostics.held_out_pairs["y"].y_true == case.y_true[:, 0].tolist()


def test_perfect_predictions_are_formatted_as_the_table_values(case):
    problem = make_all_heads_problem(0.2)
    head, values = case.head, case.head.format_predictions(case.head.expand_targets(case.y_true))[0]
    columns = Columns.read({head.name: values}, problem.dialect)
    np.testing.assert_allclose(head.read_targets(columns, problem.config.heads[head.name]), case.y_true)


def test_usage_example_prints_the_prediction(case, capsys):
    exec(case.head.make_usage_example(), {"outputs": {case.head.name: tf.constant(case.y_score)}})
    assert capsys.readouterr().out.strip()


def test_grouped_heads_have_the_losses_of_separate_heads():
    heads = [head for head in make_all_heads_problem().dataset.heads for _ in range(2)]
    heads = [type(head)(head.column.model_copy(update={"name": str(i)})) for i, head in enumerate(heads)]
    rng = np.random.default_rng(0)
    arguments = [
        [rng.normal(size=(5, head.units)), rng.integers(2, size=(5, head.target_width)), [[0]], [[1]]]
        for head in heads
    ]
    arguments = [[tf.cast(array, tf.float32) for array in arrays] for arrays in arguments]
    separate = [Losses([head], {})(*arrays) for head, arrays in zip(heads, arguments, strict=True)]
    grouped = Losses(heads, {})(*(tf.concat(arrays, 1) for arrays in zip(*arguments, strict=True)))
    np.testing.assert_allclose(grouped, np.concatenate(separate, axis=2), rtol=1e-5)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "-2", "30"], [-2, 1, 30]),
        (["0.5", "1", "2.25"], [0.5, 1.0, 2.25]),
        (["FALSE", "TRUE"], [False, True]),
        (["007", "8", "9"], ["007", "8", "9"]),
        (["1.50", "2.25", "3.75"], ["1.50", "2.25", "3.75"]),
        (["no", "yes"], ["no", "yes"]),
    ],
)
def test_csv_labels_get_the_type_that_keeps_their_spelling(tmp_path, cells, expected):
    (path := tmp_path / "table.csv").write_text(
        "x,y\n" + "".join(f"{i / 7},{y}\n" for i, y in enumerate(cells * 30))
    )
    (head,) = make_problem(path, {"y": "multiclass"}).dataset.heads
    labels, _ = head.format_predictions(np.eye(head.units), typed=True)
    assert repr(labels.tolist()) == repr(expected)


def test_string_labels_of_a_data_frame_stay_strings():
    (head,) = make_problem(make_linear_table().assign(y=["1", "2"] * 100)).dataset.heads
    assert head.format_predictions(np.array([[0], [1]]), typed=True)[0].tolist() == ["2", "1"]


@pytest.mark.parametrize(
    ("first_values", "options", "is_clipped"),
    [([0] * 20, {}, True), ([0], {}, False), ([-1] + [0] * 20, {}, False), ([0], {"transform": "log"}, True)],
)
def test_regression_is_clipped_only_where_zero_is_a_bound(first_values, options, is_clipped):
    table = make_linear_table()
    table.loc[: len(first_values) - 1, "y"] = first_values
    (head,) = make_problem(table, {"y": options}).dataset.heads
    y_score = head.decode_outputs(NUMPY, np.array([[-50.0]]), head.fit_scaling(table[["y"]].to_numpy()))
    assert (y_score.item() == 0) if is_clipped else (y_score.item() < 0)
