"""Default searches against default CatBoost, or against TF-IDF on tickets. Prints one JSON line for each.

python benchmarks/accuracy.py [TABLE ...] [--seeds 0 1 2]
"""

import argparse
import json
from pathlib import Path
from statistics import geometric_mean

import baselines
from processes import print_figures, run_search
from tables import TABLES, TICKETS, make_space

from paretune.storage.run import Run


def load_baseline_scores(name, seed, directory):
    """Cached in `directory`, since they take minutes and do not change with paretune."""
    file = directory / f"{name}-{seed}.json"
    if not file.exists():
        scores = (baselines.score_tfidf if name in TICKETS else baselines.score_catboost)(
            make_space(name, seed)
        )
        directory.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(scores))
    return json.loads(file.read_text())


def compare(name, seed, directory):
    out = directory / f"{name}-{seed}"
    is_tickets = name in TICKETS
    space = make_space(name, seed, time=180 if is_tickets else 120)
    timing = run_search(space, out)
    run = Run(out)
    card = next(card for card in run.cards if card.recommended)
    baseline_scores = load_baseline_scores(name, seed, directory / "baselines")
    keys = [f"{head.name}/{'accuracy' if is_tickets else head.objective}" for head in run.info.heads]
    ratio = geometric_mean(card.test[key] / baseline_scores[key] for key in keys)
    scores = {key: (round(card.test[key], 4), round(baseline_scores[key], 4)) for key in keys[:3]}
    print_figures(
        table=name,
        seed=seed,
        **timing,
        trials=len(run.records),
        model=card.name,
        ratio=round(ratio, 3),
        paretune_and_baseline=scores,
    )
    return ratio


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=[*TABLES, *TICKETS])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=Path("results/accuracy"), help="a directory without runs")
    options = parser.parse_args()
    ratios = {
        name: geometric_mean(compare(name, seed, options.out) for seed in options.seeds)
        for name in options.tables
    }
    others = [ratio for name, ratio in ratios.items() if name not in ("energy", *TICKETS)]
    print_figures(
        ratios=ratios, error_over_catboost_without_energy=geometric_mean(others) if others else None
    )
