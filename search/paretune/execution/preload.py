"""Imported by each worker process of a local Ray as it starts, before the driver has a job for it."""

import gc
import os

from paretune.process import restore_environment

gc.disable()
with restore_environment():
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # Ray sets this later, but NumPy reads it on import
    from paretune.execution.worker import import_libraries

import_libraries(is_script=False)
gc.enable()
