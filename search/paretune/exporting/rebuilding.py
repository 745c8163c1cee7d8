"""Builds a model that the run directory does not hold, in this process and without Ray."""

import warnings
from pathlib import Path

from paretune.data.dataset import Dataset
from paretune.errors import DamagedFileWarning, InputError
from paretune.execution.assignment import InProcessExecutor
from paretune.io.files import write_atomically
from paretune.metrics.scoring import Scorer
from paretune.process import use_tensorflow_on_cpu
from paretune.selection.front import export_trial, load_script_model, reproduce_model
from paretune.storage.directory import CODE, load_dataset
from paretune.storage.front import ExportedModel
from paretune.storage.records import ModelCard, TrialRecord
from paretune.storage.run import Run
from paretune.storage.trial_store import load_checkpoint
from paretune.training.jobs import WorkerContext
from paretune.user_code import UserCode


def rebuild(run: Run, trial: TrialRecord, dataset: Dataset | None) -> ExportedModel:
    """A trial that is not on the front. `dataset` is None for a script."""
    if dataset is None:
        if model := load_script_model(run, trial):
            return model
        raise InputError(f"Trial {trial.number} has no checkpoint: only those of the top trials are kept.")
    load_checkpoint(run, trial)  # warns of a damaged one, which the next block would suppress
    with use_tensorflow_on_cpu():
        return export_trial(run, trial, *_create_scorer_and_executor(run, dataset))


def restore_model(run: Run, card: ModelCard, *, allow_code: bool) -> None:
    """Writes the card's missing or damaged model.keras again."""
    path = run.get_model_path(card)
    problem = f"{path} is {'damaged' if path.exists() else 'missing'}"
    if run.config.train:
        model = load_script_model(run, next(trial for trial in run.records if trial.number == card.trials[0]))
        file = model.file if model else None
    elif run.config.code_references and not allow_code:
        raise InputError(
            f"{problem}. Rebuilding it runs the Python files in {run.directory / CODE}. If you trust them,"
            " pass --allow-code."
        )
    else:
        with use_tensorflow_on_cpu():
            file = reproduce_model(run, card, *_create_scorer_and_executor(run, load_dataset(run)))
    if file is None:
        raise InputError(f"{problem}, and the same model cannot be rebuilt. Repeat `run` for a new front.")
    write_atomically(path, file)
    warnings.warn(f"{problem.replace(' is ', ' was ')}, and has been rebuilt.", DamagedFileWarning, 2)


def _create_scorer_and_executor(run: Run, dataset: Dataset) -> tuple[Scorer, InProcessExecutor]:
    from paretune.training.job_runner import JobRunner

    references = [Path(reference).name for reference in run.config.code_references]
    code = UserCode.read(references, run.directory / CODE)
    runner = JobRunner(WorkerContext(dataset, run.config, code))
    return Scorer.from_config(dataset, run.config, code), InProcessExecutor(runner)
