"""The training loop, against plain Keras and against itself."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from training_helpers import assert_weights_close, make_job, make_layers, make_runner, make_table, run_jobs

from paretune.training import fold_training, job_runner
from paretune.training.jobs import WorkerCommands


@pytest.fixture(scope="module")
def runner():
    return make_runner(space={"branch_depth": 0}, search={"early_stopping": False})


def train_in_keras(setup, optimizer):
    """Uses the same initial weights and batches. Returns the model and each epoch's loss for each head."""
    fold_data, config = setup.fold_data, setup.job.trial_config
    features, targets, row_weights = fold_data.features["dense"], fold_data.targets, fold_data.weights
    inputs = keras.Input(features.shape[1:])
    initial = setup.network.initialize_weights(setup.job.seed, fold_data.initial_outputs)
    model = keras.Model(inputs, setup.network.build_keras_outputs(initial, {"dense": inputs}))
    losses = [
        keras.losses.MeanSquaredError(),
        keras.losses.BinaryCrossentropy(from_logits=True),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
    ]
    model.compile(optimizer, losses, loss_weights=list(config.loss_weights))
    history = []
    for batch in setup.sampler.get_batches(0, config.epochs * setup.sampler.steps_per_epoch)[0]:
        model.reset_metrics()
        logs = model.train_on_batch(
            features[batch], list(targets[batch].T[..., None]), list(row_weights[batch].T)
        )
        history.append(logs[1:])
    return model, np.reshape(history, (config.epochs, -1, 3)).mean(axis=1)


@pytest.mark.parametrize(
    ("hyperparameters", "make_optimizer"),
    [
        ({"optimizer": "adam", "branches": ((), (), ())}, lambda: keras.optimizers.Adam(0.01)),
        ({"optimizer": "adamw", "weight_decay": 0.5}, lambda: keras.optimizers.AdamW(0.01, weight_decay=0.5)),
        ({"optimizer": "rmsprop"}, lambda: keras.optimizers.RMSprop(0.01)),
        ({"optimizer": "sgd"}, lambda: keras.optimizers.SGD(0.01)),
    ],
    ids=["adam_without_branches", "adamw", "rmsprop", "sgd"],
)
def test_losses_and_weights_match_keras(hyperparameters, make_optimizer):
    table = make_table()
    table.loc[::3, "zeta"] = table.loc[1::4, "mid"] = np.nan
    runner = make_runner(table)
    setup = runner.factory.make_setup(make_job(**hyperparameters).fold_jobs[0])
    expected_model, expected_losses = train_in_keras(setup, make_optimizer())
    last, validated = run_jobs(runner, make_job(stop_epoch=4, **hyperparameters), make_job(**hyperparameters))

    inputs = keras.Input(expected_model.input_shape[1:])
    model = keras.Model(inputs, setup.network.build_keras_outputs(last.checkpoint.weights, {"dense": inputs}))
    for actual, expected in zip(model.get_weights(), expected_model.get_weights(), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4)
    np.testing.assert_allclose(validated.curves.values[:, 0], expected_losses, rtol=1e-4)


def test_best_epoch_gives_weights_and_predictions(runner):
    (overfitted,) = run_jobs(runner, make_job(epochs=60, learning_rate=0.05))
    (stopped,) = run_jobs(runner, make_job(epochs=60, learning_rate=0.05, stop_epoch=overfitted.best_epoch))

    assert overfitted.best_epoch < overfitted.epoch_count == 60
    assert_weights_close(overfitted, stopped)
    expected_mae = overfitted.curves.values[overfitted.best_epoch - 1, 3, 0]
    assert overfitted.metrics.validation["zeta/mae"] == pytest.approx(expected_mae, rel=1e-4)


def test_large_outputs_are_recomputed_from_best_weights(runner, monkeypatch):
    job = make_job(epochs=30, learning_rate=0.05)
    (expected,) = run_jobs(runner, job)
    monkeypatch.setattr(fold_training, "_MAX_KEPT_OUTPUTS", 0)
    (actual,) = run_jobs(make_runner(), job)
    assert actual.metrics.validation == pytest.approx(expected.metrics.validation, rel=1e-4)


def test_result_does_not_depend_on_how_training_is_sliced(runner, monkeypatch):
    job = make_job(dropout=0.2, schedule="cosine", rung_epochs=(1, 2))
    (expected,) = run_jobs(runner, job)
    monkeypatch.setattr(job_runner, "STEP_SECONDS", 0)  # one optimizer step for each call
    call_count = runner.factory.stats.call_count
    actual, _ = run_jobs(runner, job, make_job(dropout=0.2, seed=9))  # they take turns on one program

    assert runner.factory.stats.call_count - call_count > 2 * 4 * 3
    assert_weights_close(actual, expected)
    np.testing.assert_array_equal(actual.curves.values, expected.curves.values)


def test_job_can_finish_within_its_first_epoch(runner, monkeypatch):
    run_jobs(runner, make_job())
    monkeypatch.setattr(job_runner, "STEP_SECONDS", 0)
    assert not runner.step(WorkerCommands(start={0: make_job()})).results
    result = runner.step(WorkerCommands(finish=[0])).results[0]
    assert result.state == "stopped"
    assert 0 < result.epoch_count < 1
    assert result.checkpoint.weights and "zeta/mae" in result.metrics.validation


def test_one_program_serves_all_widths_and_rates(runner):
    run_jobs(runner, make_job())
    program_count = runner.factory.stats.program_count
    run_jobs(
        runner, make_job(trunk=make_layers(40, 3), learning_rate=0.1, loss_weights=(0.1, 0.1, 0.8), epochs=2)
    )
    assert runner.factory.stats.program_count == program_count


@pytest.mark.parametrize("stack_size", [1, 4], ids=["graph", "xla"])
def test_weight_decay_does_not_shrink_loss_balance(stack_size):
    factory = make_runner(stack_size=stack_size, space={"trunk_width": 8, "trunk_depth": 1}).factory
    job = make_job(optimizer="sgd", learning_rate=1e-4, weight_decay=5000, loss_balance="uncertainty")
    (binding,) = factory.start_folds(job.fold_jobs)
    fold, layout = binding.fold, binding.trainer.layout
    weights = fold.state.optimizer.weights.numpy()
    layout.split_array(weights)["log_variances"][:] = 1
    fold.state = fold.state._replace(optimizer=fold.state.optimizer._replace(weights=tf.constant(weights)))
    binding.trainer.train([fold], 4)  # each step halves the weights that decay

    before, after = layout.split_array(weights), layout.split_array(fold.state.optimizer.weights.numpy())
    np.testing.assert_allclose(after["trunk/0/kernel"], before["trunk/0/kernel"] / 16, atol=1e-3)
    np.testing.assert_allclose(after["log_variances"], 1, atol=1e-3)
    assert (after["log_variances"] != 1).all()


def test_table_in_which_no_row_has_every_label():
    table = make_table().drop(columns="mid")
    table.loc[::2, "zeta"] = table.loc[1::2, "alpha"] = np.nan
    runner = make_runner(table, heads={"zeta": None, "alpha": None})
    (result,) = run_jobs(runner, make_job(branches=((), ()), loss_weights=(0.5, 0.5), epochs=40))
    assert result.metrics.validation["zeta/r2"] > 0.7
    assert result.metrics.validation["alpha/accuracy"] > 0.8


def test_target_scale_does_not_change_weights(runner):
    table = make_table()
    (scaled,) = run_jobs(make_runner(table.assign(zeta=table.zeta * 1000 + 5)), make_job())
    assert_weights_close(scaled, *run_jobs(runner, make_job()), 1e-3)


@pytest.mark.parametrize(
    ("max_branch_depth", "trunk", "branches"),
    [(2, (5, 6, 7), ((), (3,), (4, 5))), (4, (5,), ((3, 4, 5, 6), (), ()))],
)
def test_one_program_serves_several_depths_with_the_same_results(runner, max_branch_depth, trunk, branches):
    branches = tuple(make_layers(*widths) for widths in branches)
    jobs = [make_job(dropout=0.2), make_job(dropout=0.2, trunk=make_layers(*trunk), branches=branches)]
    wide_runner = make_runner(
        space={"trunk_depth": [1, 2, 3], "branch_depth": {"min": 0, "max": max_branch_depth}}
    )
    results = run_jobs(wide_runner, *jobs)
    assert wide_runner.factory.stats.program_count == 1
    for actual, expected in zip(results, run_jobs(runner, *jobs), strict=True):
        assert actual.metrics.parameters == expected.metrics.parameters
        assert_weights_close(actual, expected, 1e-6)
