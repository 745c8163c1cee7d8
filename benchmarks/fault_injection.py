"""Kills a search at random moments, resumes it, and checks that nothing was lost or left behind.

python benchmarks/fault_injection.py --kills 50
"""

import argparse
import json
import random
import signal
import sys
import tempfile
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from search_process import SearchProcess

# The longest delay of a kill, by the line of output from which it is timed.
MAX_DELAYS = {
    "launch": 3.0,
    "starting": 5.0,
    "searching": 2.0,
    "re-evaluating": 0.8,
    "refitting": 0.8,
    "exporting": 1.5,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would pass on "ignore"
    rng, kills, search_count, slowest = random.Random(options.seed), Counter(), 0, 0.0
    while kills.total() < options.kills:
        with tempfile.TemporaryDirectory() as directory:
            search = SearchProcess(Path(directory))
            for stage in sorted(rng.choices(list(MAX_DELAYS), k=10), key=list(MAX_DELAYS).index):
                number = rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
                status, seconds = search.kill(stage, rng.uniform(0, MAX_DELAYS[stage]), number)
                print(stage, number.name, status, f"{seconds:.1f} s", file=sys.stderr, flush=True)
                assert status in (0, 130, -number)
                slowest = max(slowest, seconds)
                kills[f"{number.name} in {stage}"] += status != 0
                if status == 0 or kills.total() == options.kills:
                    break
            search.finish()
            search_count += 1
    print(
        json.dumps(
            {
                "searches": search_count,
                "slowest_exit_s": round(slowest, 1),
                "kills": dict(sorted(kills.items())),
            }
        )
    )


if __name__ == "__main__":
    main()
