import numpy as np
import pytest
from reporting.synthetic import SPACE, make_run

from paretune.config.columns import HeadColumn
from paretune.pareto.front import compute_hypervolume
from paretune.reporting.diagnostics import sort_naturally, summarize_classes
from paretune.reporting.hyperparameters import Hyperparameters
from paretune.reporting.metrics import format_score
from paretune.reporting.progress import compute_progress
from paretune.storage.ranking import get_errors, get_rankable_trials


def test_importance_ranks_the_learning_rate_first_and_prints_nothing(default_run, capfd):
    for importances in Hyperparameters(default_run).compute_importances():
        assert max(importances, key=importances.get) == "learning_rate"
        assert importances["activation"] < 0.05
        assert sum(importances.values()) == pytest.approx(1)
    assert capfd.readouterr() == ("", "")


def test_importance_ignores_the_scores_of_pruned_trials(tmp_path):
    run = make_run(tmp_path, save_front=False)
    expected = Hyperparameters(run).compute_importances()
    for trial in run.records:
        if trial.state == "stopped":
            trial.validation = dict.fromkeys(trial.validation, 0.0)
    assert Hyperparameters(run).compute_importances() == [pytest.approx(head) for head in expected]


def test_few_trials_give_no_importances_and_no_edges(tmp_path):
    hyperparameters = Hyperparameters(make_run(tmp_path, trial_count=12, save_front=False))
    assert hyperparameters.compute_importances() == []
    assert hyperparameters.find_range_edges() is None


def test_edge_with_the_best_trials_is_found(tmp_path):
    space = SPACE | {"learning_rate": [0.0001, 0.001, 0.01]}
    run = make_run(tmp_path, trial_count=100, save_front=False, space=space)
    edges = Hyperparameters(run).find_range_edges()
    assert [(edge.name, edge.side, edge.bound) for edge in edges] == [("learning_rate", "upper", 0.01)]


def test_progress_is_the_cumulative_hypervolume(default_run):
    progress = compute_progress(default_run)
    for seconds, volume in zip(progress.seconds, progress.volumes, strict=True):
        trials = [trial for trial in get_rankable_trials(default_run.records) if trial.finished_at <= seconds]
        assert volume == pytest.approx(compute_hypervolume(get_errors(trials, default_run.info.objectives)))


def test_progress_ignores_an_unlearned_head(tmp_path):
    run = make_run(tmp_path, {"y": "regression", "noise": "regression"}, save_front=False)
    progress = compute_progress(run)
    assert progress.ignored_heads == ["noise"]
    assert progress.volumes[-1] > 0.9


def make_column(kind, labels):
    return HeadColumn(name="y", kind=kind, labels=labels, loss="cross_entropy", objective="f1", metrics=())


def test_precision_and_recall():
    classes = summarize_classes(make_column("binary", ("no", "yes")), np.array([[6, 2], [0, 2]]))
    assert (classes["precision"], classes["recall"]) == ([1, 0.5], [0.75, 1])
    classes = summarize_classes(make_column("multilabel", ("a",)), np.array([[90, 1, 7, 3]]))
    assert (classes["precision"], classes["recall"], classes["rowCounts"]) == ([0.75], [0.3], [10])


def test_only_the_most_frequent_labels_are_shown():
    column = make_column("multiclass", tuple(map(str, range(100))))
    classes = summarize_classes(column, np.diag(np.arange(100)))
    assert classes["labels"] == [str(label) for label in range(76, 100)]
    assert classes["omittedCount"] == 76


def test_labels_sort_naturally():
    expected = ["-2", "-1", "0.25", "0.5", "2", "10", "a", "B", "grade 2", "Grade 10"]
    assert sort_naturally(sorted(expected)) == expected


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (0.02784, "0.0278"),
        (123456.7, "123,000"),
        (999_999, "1.00M"),
        (1.2351e9, "1.24B"),
        (-0.002, "-0.00200"),
        (3e-7, "3.00e-7"),
        (0, "0"),
        (None, "–"),
    ],
)
def test_format_score(value, expected):
    assert format_score(value) == expected
