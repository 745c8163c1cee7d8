"""Pareto hyperparameter search for multi-output Keras models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from paretune.errors import DamagedFileWarning, InputError, RunError, TrialPruned

if TYPE_CHECKING:
    from paretune.api.inference import evaluate, predict
    from paretune.api.refitting import refit
    from paretune.api.results import export, report, status
    from paretune.api.search import init, run
    from paretune.estimator import ParetoSearch
    from paretune.keras_callback import ReportCallback as ReportCallback
    from paretune.storage.run import Run

# `ReportCallback` is public too, but a star import of it would load TensorFlow.
__all__ = [
    "DamagedFileWarning",
    "InputError",
    "ParetoSearch",
    "Run",
    "RunError",
    "TrialPruned",
    "evaluate",
    "export",
    "init",
    "predict",
    "refit",
    "report",
    "run",
    "status",
]

_MODULES = {
    **dict.fromkeys(("init", "run"), "api.search"),
    **dict.fromkeys(("export", "report", "status"), "api.results"),
    **dict.fromkeys(("evaluate", "predict"), "api.inference"),
    "refit": "api.refitting",
    "ParetoSearch": "estimator",
    "ReportCallback": "keras_callback",
    "Run": "storage.run",
}


def __getattr__(name: str) -> Any:
    """Names load on first use, which keeps `paretune --help` and every worker's start quick."""
    if name not in _MODULES:
        raise AttributeError(f"module 'paretune' has no attribute {name!r}")
    return getattr(import_module(f"paretune.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*__all__, *_MODULES})
