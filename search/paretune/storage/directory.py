"""Creates a run directory, or checks that a resume repeats the same search."""

import hashlib
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from paretune.config.loading import to_document, to_yaml
from paretune.config.overrides import TABLE_KEYS, get_code_references, is_url
from paretune.config.schema import BUDGET_KEYS, Config, ResolvedConfig
from paretune.config.search_space import Params, SearchSpace
from paretune.data.dataset import Dataset, Split
from paretune.data.input_histograms import add_histograms
from paretune.data.problem import Problem, describe_table_changes
from paretune.data.splits import TEST_PART, TRAINING_PART
from paretune.errors import InputError
from paretune.io.files import write_atomically
from paretune.io.filesystems import redact_url
from paretune.metrics.scoring import make_objectives
from paretune.pareto.objective import Objective
from paretune.storage.front import commit_staged_front
from paretune.storage.lock import LOCK_NAME, lock_directory
from paretune.storage.migrations import FORMAT_VERSION
from paretune.storage.records import MODEL_NAME_PATTERN, RunInfo, RunSource
from paretune.storage.run import Run
from paretune.user_code import UserCode

ROWS = "rows.parquet"
CODE = "code"
_LIBRARIES = ("paretune", "tensorflow", "keras", "ray", "optuna", "numpy", "pandas")
# What a killed `write_atomically` leaves of paretune's own files. A new front is staged, and leaves none.
_PARTIAL_FILE = re.compile(
    r"((run|front)\.json|(trials|front|split)\.csv|space\.yaml|study\.db|rows\.parquet|report\.html|results\.xlsx"
    rf"|weights/\d+\.npz|code/[^/]+\.py|models/{MODEL_NAME_PATTERN.strip('^$')}/(model\.keras|(card|evidence)\.json))"
    r"\.\d+\.partial(-journal)?"
)


@dataclass(frozen=True)
class SearchRequest:
    """A search as the user requested it."""

    config: Config
    base_directory: Path  # which the paths in `config` are relative to
    code: UserCode
    command: str
    problem: Problem | None  # None for a script
    source_settings: dict[str, str] = field(
        default_factory=dict
    )  # `refit` or `warm_start`, which a resume repeats


class RunPlan(NamedTuple):
    """What a new run freezes."""

    config: ResolvedConfig
    initial_params: list[Params]
    source: RunSource | None = None


@contextmanager
def create_or_resume_run(
    directory: Path, request: SearchRequest, make_plan: Callable[[], RunPlan]
) -> Iterator[Run]:
    """Holds the directory's lock. A run that has no trial yet starts again.

    `make_plan` is called only for a new run.
    """
    if (directory / "run.json").exists():
        Run(directory)  # refuses another program's run.json before anything is written
    elif directory.is_file() or (any(directory.glob("*")) and not (directory / LOCK_NAME).exists()):
        raise InputError(f"{directory} exists and is not a run directory. Choose another with --out.")
    directory.mkdir(parents=True, exist_ok=True)
    with lock_directory(directory):
        commit_staged_front(directory)
        for path in directory.rglob("*.partial*"):
            if _PARTIAL_FILE.fullmatch(path.relative_to(directory).as_posix()):
                path.unlink()
        if (directory / "run.json").exists() and ((run := Run(directory)).records or run.saved_front):
            _require_same_search(run, request)
        else:
            _create_run(directory, request, make_plan())
            run = Run(directory)
        yield run


def load_dataset(run: Run) -> Dataset:
    path = run.directory / ROWS
    try:
        dataset = Dataset.from_parquet(path, run.info.inputs, run.info.heads)
    except OSError, ValueError:
        state = "damaged" if path.exists() else "missing"
        raise InputError(f"{path} is {state}. It holds the run's rows: restore it from a copy.") from None
    return dataset.limit_search_rows(run.config.search.rows)


def list_warm_start_files(directory: Path) -> list[Path]:
    """The files that a warm start reads. Raises InputError unless `directory` is a run directory."""
    Run(directory)
    names = ("run.json", "space.yaml", "study.db", "trials.csv", "front.json")
    return [directory / name for name in names if (directory / name).exists()]


def upgrade_directory(run: Run) -> None:
    """Before a resume adds records of the current format to a directory of an older one."""
    if run.info.format < FORMAT_VERSION:
        run.info.format = FORMAT_VERSION
        write_atomically(run.directory / "space.yaml", to_yaml(to_document(run.config)))
        _save_info(run.directory, run.info)


def _save_info(directory: Path, info: RunInfo) -> None:
    write_atomically(directory / "run.json", info.model_dump_json(indent=1))


def _create_run(directory: Path, request: SearchRequest, plan: RunPlan) -> None:
    problem, code, config = request.problem, request.code, plan.config
    info = RunInfo(
        name=directory.resolve().name,
        command=request.command,
        versions={library: version(library) for library in _LIBRARIES},
        param_names=list(SearchSpace(config).distributions),
        initial_params=plan.initial_params,
        source=plan.source,
        user_config=_flatten_settings(request.config) | request.source_settings,
        fingerprints=_hash_code(code),
        **(_describe_table(problem, code) if problem else _describe_script(config)),
    )
    if config.search.rows and config.search.rows < info.row_counts["training"]:
        info.notes.append(
            f"To save time, a trial trains on {config.search.rows:,} of the {info.row_counts['training']:,} training"
            " rows (search.rows). The top trials then train on all of them."
        )
    for name in ("run.json", "study.db", "trials.csv"):
        (directory / name).unlink(missing_ok=True)
    for name, source in code.sources.items():
        write_atomically(directory / CODE / name, source)
    write_atomically(directory / "space.yaml", to_yaml(_relocate(config, request.base_directory, directory)))
    if problem:
        write_atomically(directory / ROWS, problem.dataset.to_parquet())
        write_atomically(directory / "split.csv", _make_split_csv(problem.dataset))
    _save_info(directory, info)


def _describe_table(problem: Problem, code: UserCode) -> dict[str, Any]:
    dataset = problem.dataset
    return {
        "table": problem.table,
        "row_counts": {
            "all": len(dataset.weights),
            "training": len(dataset.get_training_rows(Split("search"))),
            "validation": len(dataset.get_validation_rows(Split("search"))),
            "test": len(dataset.test_rows),
        },
        "split": problem.split_description,
        "inputs": add_histograms(dataset),
        "heads": dataset.head_columns,
        "ignored_columns": problem.ignored_columns,
        "id_columns": [name for name, reason in problem.ignored_columns.items() if reason.endswith("an id")],
        "notes": problem.notes,
        "dialect": problem.dialect,
        "objectives": make_objectives(problem.config, dataset, code),
    }


def _describe_script(config: ResolvedConfig) -> dict[str, Any]:
    objectives = [
        Objective(name=key, key=key, maximize=direction == "maximize", ideal_score=None)
        for key, direction in config.objectives.items()
    ]
    return {
        "table": Path(str(config.train)).name,
        "row_counts": dict.fromkeys(("all", "training", "validation", "test"), 0),
        "objectives": objectives + [Objective(name=cost, key=cost) for cost in config.search.costs],
        "script_metrics": list(dict.fromkeys([*config.objectives, *config.search.constrained_metrics])),
    }


def _relocate(config: ResolvedConfig, base_directory: Path, directory: Path) -> dict[str, Any]:
    """The document with its paths relative to `directory`, and its URLs without secrets."""

    def relocate_path(path: str) -> str:
        if is_url(path):
            return redact_url(path)
        return os.path.relpath((base_directory / Path(path).expanduser()).resolve(), directory.resolve())

    document = to_document(config)
    data = document.get("data", {})
    for key in data.keys() & TABLE_KEYS:
        data[key] = (
            list(map(relocate_path, data[key])) if isinstance(data[key], list) else relocate_path(data[key])
        )
    for section, key in get_code_references(document):
        section[key] = f"{CODE}/{Path(section[key]).name}"
    return document


def _make_split_csv(dataset: Dataset) -> str:
    fold_count = len(dataset.get_splits("search"))
    names = {fold: f"fold {fold}" if fold_count > 1 else "validation" for fold in range(fold_count)}
    names |= {TEST_PART: "test", TRAINING_PART: "training"}
    order = dataset.source_rows.argsort(kind="stable")
    pairs = zip(dataset.source_rows[order].tolist(), dataset.parts[0, order].tolist(), strict=True)
    return "row,part\n" + "".join([f"{row},{names[part]}\n" for row, part in pairs])


def _flatten_settings(config: Config) -> dict[str, object]:
    """The settings that a resume must repeat. The table is compared by its cells, wherever it is stored."""
    document = to_document(config)
    table_keys = (
        *TABLE_KEYS,
        "sha256",
        "example",
        *config.data.dialect.model_dump(exclude={"missing", "units"}),
    )
    skipped = {f"data.{key}" for key in table_keys} | {f"search.{key}" for key in BUDGET_KEYS}
    for section, key in get_code_references(document):
        section[key] = Path(section[key]).name
    settings: dict[str, object] = {"heads": list(config.heads)}
    for name, section in document.items():
        entries = section.items() if isinstance(section, dict) else [("", section)]
        settings |= {f"{name}.{key}".rstrip("."): value for key, value in entries}
    return {key: value for key, value in settings.items() if key not in skipped}


def _hash_code(code: UserCode) -> dict[str, str]:
    return {f"the file {name}": hashlib.sha256(text).hexdigest()[:16] for name, text in code.sources.items()}


def _require_same_search(run: Run, request: SearchRequest) -> None:
    # Format 1 has fingerprints of the columns too.
    previous = run.info.user_config | {
        k: v for k, v in run.info.fingerprints.items() if k.startswith("the file")
    }
    current = _flatten_settings(request.config) | _hash_code(request.code) | request.source_settings
    if "warm_start" in previous:  # its trials are stored, so a resume may omit it
        current.setdefault("warm_start", previous["warm_start"])
    if previous.get("data.split") == "random":  # the default of format 1
        current.setdefault("data.split", "random")
    # Another refit implies other settings, which the user did not give.
    keys = ["refit"] if previous.get("refit") != current.get("refit") else list(previous | current)
    differences = [
        f"{key} has changed"
        if key.startswith("the file")
        else f"{key} was {previous.get(key, 'not given')} and is now {current.get(key, 'not given')}"
        for key in keys
        if previous.get(key) != current.get(key)
    ]
    if request.problem and not differences:
        differences = describe_table_changes(request.problem, load_dataset(run), run.config)
    if differences:
        raise InputError(
            f"Cannot resume {run.directory}: {'; '.join(differences[:5])}. Choose another directory with --out."
        )
