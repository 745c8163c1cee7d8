"""The text that the page holds before any script runs."""

import re

import pytest
from markupsafe import Markup
from reporting.synthetic import make_run

from paretune.cli.summary import print_summary
from paretune.reporting import write_report
from paretune.reporting.alerts import get_alerts
from paretune.reporting.metrics import compute_mean_errors
from paretune.storage.records import Difference, ReferenceModel


def get_text(run, section="summary"):
    page = write_report(run).read_text("utf-8")
    markup = re.search(f'<section id="{section}">(.*?)</section>', page, re.S)[1]
    return Markup(markup.replace("><", "> <")).striptags()


def test_summary_gives_the_model_its_test_score_and_the_gain(default_run):
    text = get_text(default_run)
    score = default_run.cards[-1].test["heating/mae"]
    baseline_score = default_run.saved_front.baseline.test["heating/mae"]
    assert "The ensemble 6 networks" in text
    assert "The best single network is model" in text
    assert f"{score:.3f} ±" in text
    assert f"{1 - score / baseline_score:.0%} less error" in text
    assert get_alerts(default_run) == []


def test_gain_without_a_baseline_is_against_the_first_trial(tmp_path):
    run = make_run(tmp_path, baseline=None)
    best_error, first_error = compute_mean_errors([run.top_trials[0], run.records[0]], run.info.objectives)
    assert f"gain? {1 - best_error / first_error:.0%} less error in the best trial" in get_text(run)


@pytest.mark.parametrize(
    ("test_score", "standard_error", "is_gap"), [(10.4, 0.2, True), (10.4, 3, False), (3.1, 0.01, False)]
)
def test_gap_must_be_large_and_significant(tmp_path, test_score, standard_error, is_gap):
    run = make_run(tmp_path, trial_count=10)
    card = run.cards[-1]
    card.validation["heating/mae"], card.test["heating/mae"] = 2.8, test_score
    card.test_standard_errors["heating/mae"] = standard_error
    text = get_text(run)
    assert text.startswith("Warning. Test scores are much worse") == is_gap
    assert ("heating MAE is 10.4 against 2.80" in text) == is_gap
    assert ("Uncertain" in text) == is_gap


def test_data_warning_leads_and_other_notes_do_not(tmp_path):
    run = make_run(tmp_path, trial_count=10)
    run.info.notes = ["Read the text as cp1252.", "Warning: 'X1' is a copy of 'heating'."]
    assert get_text(run).startswith("Warning. 'X1' is a copy of 'heating'.")
    assert "cp1252" not in get_text(run)
    assert "cp1252" in get_text(run, "run")


def test_score_without_outliers_follows_the_test_score(tmp_path):
    run = make_run(tmp_path, trial_count=10)
    assert "without outliers" not in get_text(run)
    run.cards[-1].test_without_outliers = {"heating/mae": 0.1234}
    assert "heating MAE 0.123 without outliers" in get_text(run)


def test_reference_that_wins_is_named_on_the_page_and_in_the_terminal(tmp_path, capsys):
    run = make_run(tmp_path, baseline=None)
    card = run.saved_front.recommended
    score = card.test["heating/mae"]
    difference = Difference(value=score / 2, standard_error=score / 10)
    boosting = ReferenceModel(scores={"heating/mae": score / 2}, differences={"heating/mae": difference})
    card.references = {"linear": ReferenceModel(), "boosting": boosting}
    print_summary(run)
    for text in (get_text(run), capsys.readouterr().out):
        assert (
            f"Gradient boosting beats the recommended model on the test rows: heating MAE is {score / 2:.3f}"
            in text
        )
        assert "Gradient boosting was skipped for 1 head" in text
        assert "A linear model was skipped, since" in text
        assert "Best trial against the first" in text
    assert "gain? Gradient boosting is better" in get_text(run)


def test_first_default_trial_need_not_be_the_first_to_finish(tmp_path):
    run = make_run(tmp_path, baseline=None)
    trial = [trial for trial in run.records if trial.state == "complete"][3]
    run.info.initial_params = [trial.params]
    assert f"the first default trial ({trial.number})" in get_text(run)


def test_baseline_is_not_compared_with_itself(tmp_path):
    text = get_text(make_run(tmp_path, trial_count=1, save_front=False))
    assert "gain? Nothing yet The recommended model is the baseline network." in text
    assert "Against baseline" not in text


def test_stopped_baseline_is_compared_by_its_search_scores(tmp_path):
    run = make_run(tmp_path)
    run.records[0].state, run.records[0].epochs, run.saved_front.baseline = "stopped", 7, None
    assert re.search(r"baseline, which the time limit stopped at epoch 7: \d+% less error", get_text(run))


@pytest.mark.parametrize(
    ("search", "is_expected"),
    [({}, True), ({"trials": 9}, False), ({"trials": 9, "time": 20}, True), ({"sampler": "random"}, False)],
)
def test_time_too_short_for_the_sampler_is_a_warning(tmp_path, search, is_expected):
    alerts = get_alerts(make_run(tmp_path, trial_count=5, search=search))
    assert any("too short for the sampler to start" in alert for alert in alerts) == is_expected


def test_unlearned_head_is_named(tmp_path):
    text = get_text(make_run(tmp_path, {"y": "regression", "noise": "regression"}))
    assert "No better than the dummy predictor: noise." in text
    assert "within noise" in text


def test_models_within_noise_are_named(tmp_path):
    run = make_run(tmp_path, trial_count=160)
    for card in run.cards:
        for difference in card.differences["recommended"].values():
            difference.standard_error = 10 if card is run.cards[1] else 0
    assert f"model {run.cards[1].name} differs from this model by less than the noise" in get_text(run)


def test_missing_test_rows_and_violated_limit_are_stated(tmp_path):
    text = get_text(make_run(tmp_path, test_row_count=0, search={"limits": ["heating.mae<=0.001"]}))
    assert "This run has no test rows" in text
    assert "does not meet heating.mae<=0.001" in text


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        ({"folds": 3}, "3 new folds"),
        ({"validation": 0.2}, "a second hold-out"),
        ({"split": "order"}, "the same validation rows"),
    ],
)
def test_reevaluation_rows_are_named(tmp_path, data, expected):
    run = make_run(tmp_path, trial_count=10, data={"path": "table.csv"} | data)
    assert f"re-evaluated on {expected}" in get_text(run, "front")


def test_front_that_is_older_than_the_trials(tmp_path):
    run = make_run(tmp_path)
    best = run.top_trials[0]
    scores = {key: score / 2 for key, score in best.validation.items()}
    run.records.append(best.model_copy(update={"number": 60, "validation": scores}))
    del run.top_trials
    assert "selected from the first 60 of 61 trials" in get_text(run)
    run.saved_front.is_final = False
    text = get_text(run)
    assert "This search has not ended" in text
    assert "Model 60, so far" in text


def test_interrupted_run_with_missing_diagnostics(tmp_path):
    run = make_run(tmp_path)
    run.saved_front.is_final = False
    run.get_model_path(run.cards[0]).with_name("evidence.json").unlink()
    assert "This search was interrupted" in get_text(run)


def test_run_without_trials(tmp_path):
    assert "No trial has a score yet" in get_text(make_run(tmp_path, trial_count=0, save_front=False))
    assert (tmp_path / "results.xlsx").exists()


def test_columns_and_failures_are_listed(default_run):
    text = get_text(default_run, "run")
    assert "ResourceExhaustedError near heating 4 7, 47, 87, 127" in text
    assert "id ignored every row has its own value" in text
    assert default_run.info.command in text
