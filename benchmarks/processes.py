"""Timing whole processes."""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import psutil

PARETUNE = [sys.executable, "-m", "paretune"]


def measure(command, on_memory=lambda megabytes: None, status=0):
    """Its seconds, and the peak memory of its largest process. `on_memory` gets that memory every second."""
    with tempfile.TemporaryFile("w+") as output:
        start_time, peak = time.perf_counter(), 0
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output)
        while True:
            with suppress(subprocess.TimeoutExpired):
                process.wait(1)
                break
            with suppress(psutil.Error):
                root = psutil.Process(process.pid)
                megabytes = max(p.memory_info().rss for p in [root, *root.children(recursive=True)]) >> 20
                peak = max(peak, megabytes)
                on_memory(megabytes)
        seconds = time.perf_counter() - start_time
        if process.returncode != status:
            output.seek(0)
            sys.exit(output.read())
    return {"seconds": round(seconds, 2), "peak_mb": peak}


def run_search(space, out, *options, **keywords):
    """`paretune run` on a space that is given as a dict."""
    out.parent.mkdir(parents=True, exist_ok=True)
    (file := out.with_suffix(".yaml")).write_text(json.dumps(space))
    return measure([*PARETUNE, "run", file, "--out", out, *options], **keywords)


def print_figures(**figures):
    print(json.dumps(figures, default=float), flush=True)
