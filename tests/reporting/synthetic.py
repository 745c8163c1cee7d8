"""Runs with generated results and no training. The trials are in memory only: there is no study.db."""

import numpy as np

from paretune.config.columns import HeadColumn, InputColumn
from paretune.config.data import Dialect
from paretune.config.loading import parse_config, to_document, to_yaml
from paretune.config.search_space import SearchSpace
from paretune.io.files import write_atomically
from paretune.pareto.objective import Objective
from paretune.storage.records import (
    Curves,
    Diagnostics,
    Difference,
    Front,
    ModelCard,
    PredictionSample,
    ReferenceScores,
    RunInfo,
    TrialRecord,
)
from paretune.storage.run import Run

SPACE = {
    "trunk_width": {"min": 16, "max": 256, "log": True},
    "trunk_depth": {"min": 1, "max": 3},
    "branch_width": [16, 32, 64, 128],
    "branch_depth": {"min": 0, "max": 2},
    "loss_weights": {"min": 0.1, "max": 1.0},
    "learning_rate": {"min": 0.0001, "max": 0.01, "log": True},
    "activation": ["relu", "silu", "gelu"],
    "epochs": 200,
}
TWO_HEADS = {"heating": "regression", "cooling": "regression"}
ALL_KINDS = {"price": "regression", "team": "multiclass", "urgent": "binary", "topics": "multilabel"}
LABELS = ("billing", "delivery", "returns", "other")


def make_run(
    directory,
    heads=TWO_HEADS,
    trial_count=60,
    *,
    save_front=True,
    test_row_count=154,
    labels=LABELS,
    **sections,
):
    """Errors fall as the learning rate rises. A head named "noise" learns nothing. Trial 13 is an outlier."""
    document = {"data": "table.csv", "heads": heads, "space": SPACE, "baseline": {"trunk": [128, 128]}}
    config = parse_config(document | sections)
    run = _create_run(directory, config, _make_info(config, test_row_count, labels))
    rng, space = np.random.default_rng(0), SearchSpace(config)
    run.records = [_make_trial(number, space, run.info, rng) for number in range(trial_count)]
    if save_front:
        _save_front(run, rng)
    return run


def _create_run(directory, config, info):
    write_atomically(directory / "space.yaml", to_yaml(to_document(config)))
    write_atomically(directory / "run.json", info.model_dump_json())
    return Run(directory)


def _make_head(name, kind, labels):
    if kind == "regression":
        return HeadColumn(
            name=name, kind=kind, loss="mse", objective="mae", metrics=("mae", "rmse", "mse", "r2")
        )
    objective = "accuracy" if kind == "binary" else "log_loss"
    labels = labels[:2] if kind == "binary" else labels
    metrics = ("log_loss", "accuracy", "f1")
    return HeadColumn(
        name=name, kind=kind, labels=labels, loss="cross_entropy", objective=objective, metrics=metrics
    )


def _make_scores(heads, errors):
    """`errors` are relative to the dummy predictor's."""
    scores = {}
    for head, error in zip(heads, errors, strict=True):
        values = {"mae": 9 * error, "rmse": 12 * error, "mse": 144 * error**2, "r2": 1 - error**2}
        values |= {"log_loss": 1.3 * error, "accuracy": max(1 - error / 2, 0), "f1": max(1 - error / 1.5, 0)}
        scores |= {f"{head.name}/{metric}": float(values[metric]) for metric in head.metrics}
    return scores


def _make_info(config, test_row_count, labels):
    heads = [_make_head(name, options.kind, labels) for name, options in config.heads.items()]
    dummy_scores = _make_scores(heads, [1] * len(heads))
    objectives = []
    for head in heads:
        key, maximize = f"{head.name}/{head.objective}", head.objective == "accuracy"
        objectives.append(
            Objective(
                name=head.name,
                key=key,
                maximize=maximize,
                ideal_score=maximize,
                dummy_score=dummy_scores[key],
            )
        )
    return RunInfo(
        name="buildings",
        table="table.csv",
        command="paretune run space.yaml --out results/buildings --seed 0",
        versions={"paretune": "0.1.0", "tensorflow": "2.22.0"},
        row_counts={"all": 614 + test_row_count, "training": 491, "validation": 123, "test": test_row_count},
        split="at random",
        inputs=[
            *(InputColumn(name=f"X{index}", kind="number") for index in range(1, 7)),
            InputColumn(name="region", kind="category", labels=labels),
        ],
        heads=heads,
        ignored_columns={"id": "every row has its own value"},
        notes=[],
        dialect=Dialect(),
        objectives=objectives + [Objective(name=cost, key=cost) for cost in config.search.costs],
        initial_params=[],
        user_config={},
        fingerprints={},
    )


def _make_trial(number, space, info, rng):
    baseline = space.get_baseline() if number == 0 else None
    params = baseline[0] if baseline else space.sample(rng)
    trial_config = baseline[1] if baseline else space.to_trial_config(params)
    state = {7: "failed", 11: "diverged"}.get(number % 40, "stopped" if number % 4 == 2 else "complete")
    loss_weights = np.array(trial_config.loss_weights) * len(info.heads)
    errors = 0.03 * (0.01 / params["learning_rate"]) ** 0.4 * loss_weights**-0.4
    errors *= (256 / trial_config.trunk[0].width) ** 0.1 * rng.lognormal(0, 0.08, len(errors))
    errors *= 1e6 if number == 13 else 1.4 if state == "stopped" else 1
    errors = np.where([head.name == "noise" for head in info.heads], 1.001, errors)
    parts = (trial_config.trunk, *trial_config.branches)
    parameter_count = sum(layer.width**2 for part in parts for layer in part)
    return TrialRecord(
        number=number,
        state=state,
        is_baseline=bool(baseline),
        params=params,
        trial_config=trial_config,
        seed=number,
        epochs=200,
        seconds=0.8,
        finished_at=0.4 * (number + 1),
        parameters=parameter_count,
        latency_ms=0.2 + parameter_count / 1e5 if info.objectives[-1].key == "latency_ms" else None,
        validation={} if state in ("failed", "diverged") else _make_scores(info.heads, errors),
        error=f"ResourceExhaustedError near {info.heads[0].name}" if state == "failed" else None,
    )


def _get_errors(model, info):
    return np.array([o.get_relative_error(model.validation[o.key]) for o in info.objectives if not o.is_cost])


def _save_front(run, rng):
    info, is_reevaluated = run.info, run.config.search.finals

    def add_noise(errors):
        validation, test = (
            _make_scores(
                info.heads, np.where(errors > 1, errors, errors * rng.lognormal(0, sigma, len(errors)))
            )
            for sigma in (0.03 * is_reevaluated, 0.04)
        )
        return ReferenceScores(validation=validation, test=test if info.row_counts["test"] else {})

    top_trials = run.top_trials
    cards = [_make_card(str(t.number), [t], add_noise(_get_errors(t, info)), info) for t in top_trials]
    if is_reevaluated:
        errors = _get_errors(top_trials[0], info)
        scores = add_noise(np.where(errors > 1, errors, 0.9 * errors))
        cards.append(_make_card("ensemble", top_trials[:3] * 2, scores, info))
    recommended = cards[-1 if is_reevaluated else 0]
    recommended.recommended = True
    dummy_scores = _make_scores(info.heads, [1] * len(info.heads))
    references = {
        "dummy": ReferenceScores(validation=dummy_scores, test=dummy_scores if recommended.test else {})
    }
    if run.config.baseline:
        references["baseline"] = add_noise(_get_errors(run.records[0], info))
    for card in cards:
        others = references | {"recommended": recommended}
        card.differences = {name: _make_differences(card, other) for name, other in others.items()}
        diagnostics = _make_diagnostics(card, info, rng)
        write_atomically(run.get_model_path(card).with_name("evidence.json"), diagnostics.model_dump_json())
    run.saved_front = Front(
        trial_count=len(run.records), is_final=True, is_reevaluated=is_reevaluated, models=cards, **references
    )


def _make_card(name, trials, scores, info):
    standard_errors = {
        o.key: 0.06 * abs(scores.validation[o.key] - o.ideal_score) for o in info.objectives if not o.is_cost
    }
    return ModelCard(
        name=name,
        trials=[trial.number for trial in trials],
        networks=[trial.trial_config for trial in trials],
        parameters=sum(trial.parameters for trial in trials),
        latency_ms=trials[0].latency_ms,
        validation=scores.validation,
        test=scores.test,
        validation_standard_errors=standard_errors,
        test_standard_errors=standard_errors if scores.test else {},
        trained_on="all 614 training and validation rows",
        inputs=info.inputs,
        heads=info.heads,
        dialect=info.dialect,
    )


def _make_differences(card, reference):
    scores, reference_scores = card.test or card.validation, reference.test or reference.validation
    return {
        key: Difference(value=scores[key] - reference_scores[key], standard_error=standard_error)
        for key, standard_error in card.validation_standard_errors.items()
    }


def _make_diagnostics(card, info, rng):
    epochs = np.arange(1, 201)
    diagnostics = Diagnostics(epochs=epochs.tolist(), held_out="test" if card.test else "validation")
    for head, error in zip(info.heads, _get_errors(card, info), strict=True):
        training, validation = (
            error * factor + np.exp(-epochs / 25) * rng.lognormal(0, 0.05, 200) for factor in (0.7, 1)
        )
        to_metric = (lambda e: 1 - e / 2) if head.objective == "accuracy" else (lambda e: 9 * e)
        diagnostics.curves[head.name] = Curves(
            metric=head.objective,
            training_loss=training**2,
            validation_loss=validation**2,
            training_metric=to_metric(training),
            validation_metric=to_metric(validation),
        )
        label_count = len(head.labels)
        if head.kind == "regression":
            for samples, row_count in ((diagnostics.training_pairs, 400), (diagnostics.held_out_pairs, 154)):
                y_true = rng.uniform(6, 43, row_count)
                y_pred = y_true + rng.normal(0, 11 * error, row_count)
                samples[head.name] = PredictionSample(y_true=y_true, y_pred=y_pred)
        elif head.kind == "multilabel":
            counts = rng.integers(0, 6, (label_count, 4)) + np.array([110, 0, 0, 30])
            diagnostics.confusion[head.name] = counts.tolist()
        else:
            counts = rng.integers(0, 4, (label_count, label_count)) + 30 * np.eye(label_count, dtype=int)
            diagnostics.confusion[head.name] = counts.tolist()
    return diagnostics
