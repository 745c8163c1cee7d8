"""The Keras callback for a `train` function."""

from collections.abc import Callable, Mapping
from typing import Any

import keras


class ReportCallback(keras.callbacks.Callback):
    """Passes each epoch's logs to paretune, which raises through `fit` to end a pruned trial.

    Args:
        report: The second argument of the `train` function.
    """

    def __init__(self, report: Callable[[Mapping[str, Any]], None]) -> None:
        super().__init__()
        self._report = report

    def on_epoch_end(self, epoch: int, logs: Mapping[str, Any] | None = None) -> None:
        self._report(logs or {})
