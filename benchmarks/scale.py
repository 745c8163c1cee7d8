"""How many trials a second one driver handles. Only the runners are simulated.

python benchmarks/scale.py --workers 8 --trials 2000
"""

import argparse
import sys
import tempfile
import time
from functools import partial
from unittest import mock

import numpy as np
import ray
from processes import print_figures
from tables import TESTS_DIRECTORY

import paretune
from paretune.cli.progress import ProgressDisplay
from paretune.execution.executor import RayExecutor
from paretune.execution.status import Progress

sys.path.insert(0, str(TESTS_DIRECTORY))
import simulation

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=8)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--sampler", default="tpe")
    options = parser.parse_args()
    cpu_seconds = {}  # the driver's, by trial count
    update = ProgressDisplay.update

    def record_cpu_seconds(display: ProgressDisplay, progress: Progress) -> None:
        cpu_seconds.setdefault(progress.trial_count, time.process_time())
        update(display, progress)

    ray.cloudpickle.register_pickle_by_value(simulation)
    executor = partial(RayExecutor, runner_factory=simulation.SimulatedRunner)
    with (
        tempfile.TemporaryDirectory() as directory,
        mock.patch("paretune.execution.executor.RayExecutor", executor),
        mock.patch("paretune.execution.runtime._PRESTART_ENVIRONMENT", {}),  # no TensorFlow is needed
        mock.patch.object(ProgressDisplay, "update", record_cpu_seconds),
    ):
        run = paretune.run(simulation.make_document(), out=directory, quiet=True, **vars(options))
        fifths = np.array_split([trial.finished_at for trial in run.records], 5)
    rates = [round((len(times) - 1) / (times[-1] - times[0]), 1) for times in fifths]
    first, last = sorted(cpu_seconds)[1], max(cpu_seconds)
    milliseconds = round(1000 * (cpu_seconds[last] - cpu_seconds[first]) / (last - first), 1)
    print_figures(**vars(options), trials_a_second_by_fifth=rates, driver_cpu_ms_per_trial=milliseconds)
