"""Distilled models, from whole searches in this process."""

import shutil

import numpy as np
import pandas as pd
import pytest
from problems import make_problem
from running import QUICK_SPACE, create_runner, run_in_process, search_in_process

import paretune
from paretune.config.trial_config import TrialConfig
from paretune.data.dataset import Split
from paretune.data.examples import make_example_table
from paretune.features.augmentation import augment_rows
from paretune.pareto.front import get_pareto_ranks
from paretune.search.budget import Budget
from paretune.selection.distillation import should_distill
from paretune.selection.students import design_students
from paretune.storage.ranking import get_errors
from paretune.training.jobs import LabelingJob, TrainingJob

SPACE = {
    "data": {"folds": 2},
    "inputs": {"shop": "category"},
    "heads": {
        "amount": {"kind": "regression", "transform": "log"},
        "share": "score",
        "sold": "binary",
        "grade": "multiclass",
        "topics": "multilabel",
        "noise": "regression",
    },
    "space": {"epochs": 25, "numeric_encoding": "standard", "dropout": 0, "activation": "relu"},
}


def make_table(row_count=400):
    """A head of each kind, and one that no model can predict but a network can memorise."""
    rng = np.random.default_rng(0)
    a, b, c, d = rng.normal(size=(4, row_count))
    return pd.DataFrame(
        {
            **{"a": a, "b": b, "c": c, "d": d, "shop": rng.choice(list("pqr"), row_count)},
            "amount": np.exp(a / 2),
            "share": 1 / (1 + np.exp(-3 * b)),
            "sold": np.where(a + b > 0, "yes", "no"),
            "grade": np.where(
                rng.random(row_count) < 0.1, "", np.array(list("xyz"))[np.digitize(c, [-0.4, 0.4])]
            ),
            "topics": np.where(d > 0, "u|v", "v|w"),
            "noise": rng.normal(size=row_count),
        }
    )


TABLE = make_table()


def get_students(run):
    return [card for card in run.cards if card.name.startswith("distilled-")]


@pytest.fixture(scope="module")
def started_jobs():
    return []


@pytest.fixture(scope="module")
def run(tmp_path_factory, started_jobs):
    class RecordingRunner:
        def __init__(self, context):
            self._runner = create_runner(context)

        def step(self, commands):
            started_jobs.extend(commands.start.values())
            return self._runner.step(commands)

    return run_in_process(SPACE, tmp_path_factory.mktemp("run"), RecordingRunner, data=TABLE, trials=2)


def test_front_spans_sizes_and_holds_no_dominated_model(run):
    front = pd.read_csv(run.directory / "front.csv")
    assert len(front) >= 5
    assert front.parameters.min() < 3000 < 30_000 < front.parameters.max()
    assert list(front.parameters) == [card.parameters for card in run.cards]
    assert all(card.name == f"distilled-{card.parameters}" for card in get_students(run))
    errors = np.column_stack([get_errors(run.cards, run.info.objectives), front.parameters])
    assert not get_pareto_ranks(errors).any()


def test_refit_of_a_student_gives_the_student_of_the_nearest_size(run, tmp_path):
    student = min(get_students(run), key=lambda card: card.parameters)
    with search_in_process():
        refitted = paretune.refit(run, data=TABLE[:200], out=tmp_path, trial=student.name, quiet=True)
    assert refitted.cards == get_students(refitted)
    assert [card.parameters for card in refitted.cards] == [pytest.approx(student.parameters, rel=0.5)]


def test_small_student_learns_every_head_kind_but_not_the_noise(run):
    student = max((card for card in get_students(run) if card.parameters < 3000), key=lambda c: c.parameters)
    assert student.trained_on.startswith("all 320 rows")
    for scores in (student.validation, student.test):
        *errors, noise_error = (o.get_relative_error(scores[o.key]) for o in run.info.objectives)
        assert max(errors) < 0.7
        assert noise_error > 0.9


def test_teacher_of_a_scored_student_never_trained_on_its_validation_rows(run, started_jobs):
    jobs = [job for job in started_jobs if isinstance(job, LabelingJob) and job.split.stage == "finals"]
    assert [job.split.fold for job in jobs] == [0, 1]
    assert all(fold_job.split == job.split for job in jobs for fold_job, _ in job.networks)


def test_augmentation_reads_only_the_training_rows():
    dataset, split = make_problem(TABLE, "noise").dataset, Split("finals", 1)
    rows, expected = augment_rows(dataset, split, 1000)
    assert 0 < (expected["shop"] != dataset.inputs["shop"][rows]).mean() < 0.1
    is_held_out = ~np.isin(np.arange(len(TABLE)), dataset.get_training_rows(split))
    dataset.inputs["a"][is_held_out], dataset.inputs["shop"][is_held_out] = 1e6, "changed"
    np.testing.assert_equal(augment_rows(dataset, split, 1000)[1], expected)


def test_student_is_exported_by_name_to_another_format(run, tmp_path):
    pytest.importorskip("ai_edge_litert")
    student = get_students(run)[-1]
    assert paretune.export(run, trial=student.name, out=tmp_path, format="litert").name == student.name
    assert (paretune.predict(tmp_path, TABLE).sold == TABLE.sold).mean() > 0.85
    with pytest.raises(
        paretune.InputError, match=f"no model distilled-1. Its distilled models are: .*{student.name}"
    ):
        paretune.export(run, trial="distilled-1", out=tmp_path)


def test_resume_rebuilds_a_damaged_student_and_keeps_the_front(run, tmp_path):
    directory, student = shutil.copytree(run.directory, tmp_path / "run"), get_students(run)[0]
    (directory / "models" / student.name / "model.keras").write_bytes(b"damaged")
    resumed = run_in_process(SPACE, directory, data=TABLE, trials=2)
    assert resumed.cards == run.cards
    actual, expected = (
        paretune.predict(r.directory / "models" / student.name, TABLE) for r in (resumed, run)
    )
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-3)


def test_text_student_meets_a_size_limit_that_no_trial_meets(tmp_path):
    (tmp_path / "loss.py").write_text(
        "import keras\n"
        "def compute(y_true, y_pred):\n"
        "    return keras.losses.sparse_categorical_crossentropy(y_true, y_pred, from_logits=True)\n"
    )
    space = {
        "data": {"validation": 0.3},
        "inputs": {"body": "text"},
        "other_columns": "ignore",
        "heads": {"department": {"loss": f"{tmp_path / 'loss.py'}:compute"}},
        "search": {"limits": ["parameters<=1000", "latency_ms<=10000"]},
    }
    run = run_in_process(space, tmp_path / "run", data=make_example_table("tickets"), trials=1)
    card = run.saved_front.recommended
    assert card.name.startswith("distilled-")
    assert card.parameters <= 1000
    assert card.latency_ms > 0
    assert card.test["department/accuracy"] > 0.55  # the dummy predictor has 0.25


def test_slow_students_get_at_most_a_fifth_of_the_time(tmp_path, monkeypatch):
    """The clock advances only when a student's job starts, by far more than was planned."""
    durations = []

    class SlowRunner:
        def __init__(self, context):
            self._runner = create_runner(context)

        def step(self, commands):
            jobs = [job for job in commands.start.values() if isinstance(job, TrainingJob)]
            durations.extend(30 for job in jobs if job.fold_jobs[0].soft_targets)
            return self._runner.step(commands)

    monkeypatch.setattr(Budget, "elapsed_seconds", property(lambda _: sum(durations)))
    space = SPACE | {"data": {"validation": 0.3}, "heads": ["amount"]}
    run = run_in_process(space, tmp_path, SlowRunner, data=TABLE[["a", "shop", "amount"]], trials=1, time=500)
    assert 0 < sum(durations) <= 500 / 5
    assert 1 <= len(get_students(run)) <= 2


def test_wide_table_gets_the_sizes_that_it_allows():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2001))).add_prefix("x")
    teacher = TrialConfig(branches=((),), loss_weights=(1,), numeric_encoding="piecewise")
    students = design_students(make_problem(table, "x0").dataset, teacher, 1e6, [])
    assert [student.trial_config.trunk[0].width for student in students] == [4, 21]


@pytest.mark.parametrize(
    ("sections", "expected"),
    [
        ({"space": {"epochs": 1}}, True),
        ({"space": {"epochs": 1}, "search": {"distill": False}}, False),
        ({"space": QUICK_SPACE}, False),
        ({"space": QUICK_SPACE, "search": {"distill": True}}, True),
        ({"heads": {"heating_load": {"branch_depth": 1}}}, False),
        ({"search": {"finals": False}}, False),
        ({"search": {"sampler": "grid"}}, False),
    ],
)
def test_distillation_is_on_unless_the_user_shapes_the_networks(sections, expected, tmp_path):
    def interrupt(context):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_in_process(
            {"data": {"example": "buildings"}, "heads": "heating_load"} | sections, tmp_path, interrupt
        )
    assert should_distill(paretune.status(tmp_path)) == expected
