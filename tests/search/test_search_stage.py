"""What is sampled, pruned and recorded, with a runner that trains nothing."""

import math
import time
from dataclasses import replace
from datetime import datetime
from unittest import mock

import numpy as np
import optuna
import pytest
from running import run_in_process
from simulation import SPACE, SimulatedRunner, make_document

import paretune
from paretune.pareto.objective import Metrics
from paretune.training.jobs import ExportJob, Failure, WorkerUpdate

SMALL_SPACE = SPACE | {"trunk_width": [8, 16, 32], "trunk_depth": [0, 1], "branch_width": [4, 8]}
SMALL_SPACE |= {"branch_depth": 0, "loss_weights": 1, "learning_rate": [0.001, 0.003]}


@pytest.fixture
def search(tmp_path):
    def run_search(runner=SimulatedRunner, space=SPACE, baseline=None, **options):
        with mock.patch("paretune.reporting.write_report"):
            return run_in_process(make_document(space, baseline), tmp_path, runner, **options)

    return run_search


def load_study(run):
    return optuna.load_study(study_name=None, storage=f"sqlite:///{run.directory}/study.db")


def get_rate_errors(trials):
    return [abs(np.log10(trial.trial_config.learning_rate / 0.003)) for trial in trials]


class DivergingRunner(SimulatedRunner):
    def make_result(self, job, epoch):
        result = super().make_result(job, epoch)
        if len(job.fold_jobs[0].trial_config.trunk) == 1:
            return result
        return replace(result, state="diverged", metrics=result.metrics.model_copy(update={"validation": {}}))


@pytest.mark.parametrize("sampler", ["tpe", "nsga2", "nsga3", "random", "grid"])
def test_exhausted_space_ends_the_search_without_duplicates(search, sampler):
    trials = search(space=SMALL_SPACE, sampler=sampler, trials=100).records
    # Without a layer, its width gives no other network.
    assert len(trials) == len({trial.trial_config.identity for trial in trials}) == (3 + 1) * 2


@pytest.mark.parametrize("sampler", ["tpe", "nsga2", "nsga3"])
def test_sampler_learns_across_a_resume(search, sampler):
    search(sampler=sampler, trials=80, early_stopping=False)
    trials = search(sampler=sampler, trials=110, early_stopping=False).records
    assert [trial.number for trial in trials] == list(range(110))
    assert np.median(get_rate_errors(trials[80:])) < 0.33  # 0.5 at random


def make_sized_runner(size_exponent):
    """Its errors are noisy, and fall with the parameter count to the power of `size_exponent`."""

    class SizedRunner(SimulatedRunner):
        def measure(self, trial_config):
            parameters = 1000 * trial_config.trunk[0].width
            noise = np.random.default_rng(int(trial_config.learning_rate * 1e12)).normal(0, 0.05)
            error = math.exp(noise) * (parameters / 64_000) ** -size_exponent
            return Metrics(parameters=parameters, validation=dict.fromkeys(self._keys, error))

    return SizedRunner


@pytest.mark.parametrize(
    ("size_exponent", "low", "high"), [(0, 16, 45), (0.3, 150, 256)], ids=["equal", "better"]
)
def test_sampler_prefers_small_networks_unless_large_ones_are_better(search, size_exponent, low, high):
    trials = search(make_sized_runner(size_exponent), trials=110, early_stopping=False).records
    assert low <= np.median([trial.trial_config.trunk[0].width for trial in trials[80:]]) <= high


@pytest.mark.parametrize(
    "sampler", ["nsga2", "nsga3", optuna.samplers.NSGAIISampler(population_size=24, seed=0)]
)
def test_genetic_sampler_breeds_in_its_second_generation_despite_pruning(search, sampler):
    trials = search(sampler=sampler, trials=44).records
    parent_rates = {trial.trial_config.learning_rate for trial in trials[:24]}
    assert sum(trial.state == "stopped" for trial in trials[:24]) > 5
    assert sum(trial.trial_config.learning_rate in parent_rates for trial in trials[24:]) > 10


def test_custom_sampler_sees_running_trials_and_draws_every_trial(search):
    class RecordingSampler(optuna.samplers.RandomSampler):
        running_counts = []

        def before_trial(self, study, trial):
            self.running_counts.append(sum(t.state.name == "RUNNING" for t in study.trials))

    sampler = optuna.samplers.PartialFixedSampler({"learning_rate": 0.002}, RecordingSampler(0))
    run = search(
        lambda context: SimulatedRunner(context, mock.Mock(get_stack_size=lambda _: 3)),
        sampler=sampler,
        trials=9,
        stack=3,
    )
    assert run.trials["hp/learning_rate"].tolist() == [0.002] * 9
    assert max(RecordingSampler.running_counts) == 3
    assert run.config.search.sampler == "custom"


def test_optuna_grid_sampler_ends_the_search(search):
    space = SMALL_SPACE | {"trunk_depth": 1, "branch_width": 4}
    sampler = optuna.samplers.GridSampler({"trunk_width": [8, 32], "learning_rate": [0.001, 0.003]})
    assert sorted(search(space=space, sampler=sampler, trials=50).trials["hp/trunk_width"]) == [8, 8, 32, 32]


def test_inactive_parameter_is_neither_drawn_nor_reported(search):
    dropout = {"min": 0.1, "max": 0.5, "step": 0.1, "when": {"optimizer": "sgd"}}
    space = {key: value for key, value in SPACE.items() if not key.startswith("trunk")}
    space |= {"optimizer": ["adam", "sgd"], "dropout": dropout, "trunk": [[8, 4], [16]]}
    run = search(space=space, trials=30)
    is_active = run.trials["hp/optimizer"] == "sgd"
    assert 0 < is_active.sum() < 30
    assert run.trials["hp/dropout"].notna().tolist() == is_active.tolist()
    assert set(run.trials["hp/dropout"].dropna()) <= {0.1, 0.2, 0.3, 0.4, 0.5}
    assert ["dropout" in trial.params for trial in load_study(run).trials] == is_active.tolist()
    assert set(run.trials["hp/trunk"]) == {"[8, 4]", "[16]"}


def test_study_matches_the_records_and_has_correct_times(search, monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    time.tzset()
    try:
        run = search(trials=30, limits=["parameters<=300"], baseline={"trunk": [400]})
        study = load_study(run)
        assert abs((datetime.now() - study.trials[-1].datetime_complete).total_seconds()) < 3000
    finally:
        monkeypatch.undo()
        time.tzset()
    assert study.metric_names == ["heating_load/mae", "cooling_load/mae"]
    for stored, trial in zip(study.trials, run.records, strict=True):
        assert (stored.number, stored.params.items() <= trial.params.items()) == (trial.number, True)
        assert stored.values == (list(trial.validation.values()) if trial.state == "complete" else None)
    assert {trial.number for trial in study.best_trials} == {trial.number for trial in run.top_trials}


def test_poor_trials_are_pruned_but_never_the_baseline(search):
    trials = search(trials=60, sampler="random", baseline={"learning_rate": 1e-6}).records
    pruned = [trial for trial in trials if trial.state == "stopped"]
    complete = [trial for trial in trials[1:] if trial.state == "complete"]
    assert (trials[0].is_baseline, trials[0].state) == (True, "complete")
    assert {trial.epochs for trial in pruned} == {12, 25}
    assert np.median(get_rate_errors(pruned)) > 2 * np.median(get_rate_errors(complete))


def test_checkpoint_count_is_bounded(search):
    run = search(trials=80, sampler="random", early_stopping=False, front_size=5)
    numbers = {int(path.stem) for path in (run.directory / "weights").iterdir()}
    assert len(numbers) <= 5 + 12
    assert run.top_trials[0].number in numbers


@pytest.mark.parametrize("limits", [[], ["heating_load.mae<=0.001"]], ids=["unconstrained", "infeasible"])
def test_sampler_learns_to_avoid_divergence(search, limits):
    states = search(DivergingRunner, trials=110, early_stopping=False, limits=limits).trials.state.tolist()
    assert "diverged" in states[:20]
    assert states[40:].count("diverged") < 12  # 20 at random


def test_similar_first_failures_end_the_run(search, tmp_path):
    class BrokenRunner(SimulatedRunner):
        def step(self, commands):
            return WorkerUpdate({job_id: Failure(f"No layer {job_id}.") for job_id in commands.start})

    with pytest.raises(paretune.RunError, match=r"The first 3 trials failed\. No layer \d"):
        search(BrokenRunner, trials=50)
    assert not paretune.status(tmp_path).records


def test_later_failure_affects_one_trial(search):
    class FlakyRunner(SimulatedRunner):
        result_count = 0

        def make_result(self, job, epoch):
            self.result_count += 1
            return Failure("No luck.") if self.result_count == 4 else super().make_result(job, epoch)

    errors = [trial.error for trial in search(FlakyRunner, trials=6, early_stopping=False).records]
    assert errors == [None, None, None, "No luck.", None, None]


@pytest.mark.parametrize(
    ("baseline", "trunk", "branches"),
    [
        ({"trunk": [8]}, [(8, "relu")], [[], []]),
        (
            {"trunk": [8, {"width": 4, "activation": "tanh"}], "branches": {"cooling_load": [3, 2]}},
            [(8, "relu"), (4, "tanh")],
            [[], [3, 2]],
        ),
    ],
)
def test_grid_inherits_the_baselines_layers(search, baseline, trunk, branches):
    baseline |= {"loss_weights": {"heating_load": 3}}
    run = search(space={"learning_rate": [0.002, 0.004]}, baseline=baseline, sampler="grid", trials=9)
    assert len(run.records) == 3
    for trial in run.records:
        assert [(layer.width, layer.activation) for layer in trial.trial_config.trunk] == trunk
        assert [[layer.width for layer in branch] for branch in trial.trial_config.branches] == branches
        assert trial.trial_config.loss_weights == (0.75, 0.25)


def test_custom_hyperparameters_vary_in_the_initial_trials(tmp_path):
    space = {"width": [32, 64, 128], "rate": {"min": 0.001, "max": 1, "log": True}}
    document = make_document(space) | {"model": math.sqrt}
    trials = run_in_process(document, tmp_path, SimulatedRunner, trials=3).trials
    assert trials["hp/width"].nunique() == trials["hp/rate"].nunique() == 3


def test_resume_in_a_broken_environment_spends_no_trials(search, tmp_path):
    class BrokenRunner(SimulatedRunner):
        def step(self, commands):
            return WorkerUpdate({job_id: Failure("No such file.") for job_id in commands.start})

    search(trials=2)
    with pytest.raises(paretune.RunError, match="No such file"):
        search(BrokenRunner, trials=50)
    assert len(paretune.status(tmp_path).records) == 2


def test_stopped_baseline_is_not_a_reference(search):
    class StoppingRunner(SimulatedRunner):
        result_count = 0

        def make_result(self, job, epoch):
            self.result_count += 1
            result = super().make_result(job, epoch)
            return replace(result, state="stopped") if self.result_count == 1 else result

    front = search(StoppingRunner, baseline={"trunk": [8]}, trials=4).saved_front
    assert front.baseline is None
    assert "The baseline was stopped" in front.notes[0]


@pytest.mark.parametrize("failing_index", [0, 1])
def test_failed_export_leaves_the_other_models(search, failing_index):
    class FailingExportRunner(SimulatedRunner):
        export_count = 0

        def step(self, commands):
            for job_id, job in commands.start.items():
                self.export_count += isinstance(job, ExportJob)
                if self.export_count == failing_index + 1:
                    return WorkerUpdate({job_id: Failure("Out of memory.")})
            return super().step(commands)

    run = search(FailingExportRunner, trials=30)
    assert [card.recommended for card in run.cards].count(True) == 1
    assert "could not be exported. Out of memory." in run.saved_front.notes[0]
