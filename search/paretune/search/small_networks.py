"""The default space and the initial trials where size is scarce, and so heads compete for the network."""

import math
from typing import Any

from paretune.config.constraint import COSTS, Constraint
from paretune.config.distributions import Distribution, Range, get_choices
from paretune.config.schema import Config
from paretune.config.search_space import Params, SearchSpace

_MAX_NARROW_WIDTH = 16
_WEIGHT_RATIOS = (3.0, 30.0)  # of the emphasized head to each other head
_MAX_SWEPT_HEADS = 4


def has_size_cost(config: Config) -> bool:
    """Whether a cost is an objective or has a limit."""
    search = config.search
    return bool(search.costs) or any(Constraint.parse(text).key in COSTS for text in search.limits)


def has_narrow_trunk(config: Config) -> bool:
    """Whether every trunk that the user allows has a narrow layer."""
    space: dict[str, Any] = config.space
    entry = space.get("trunk", space.get("trunk_width"))
    if entry is None or config.model or space.get("trunk_depth") == 0:
        return False
    choices: list[Any] = get_choices(entry) or [entry.max]
    widths = [min(choice, default=math.inf) if isinstance(choice, tuple) else choice for choice in choices]
    return max(widths) <= _MAX_NARROW_WIDTH


def widen_ranges(defaults: dict[str, Distribution], config: Config) -> dict[str, Distribution]:
    """Adds the values that small networks need and, with a cost, the small networks themselves."""
    ranges: dict[str, Distribution] = {"learning_rate": Range(min=0.001, max=0.05, log=True)}
    ranges["dropout"] = [0.0, 0.1, 0.25, 0.5]
    if isinstance(defaults["loss_weights"], Range):
        ranges["loss_weights"] = Range(min=0.1, max=10.0, log=True)
    if has_size_cost(config):
        minimums = {"trunk_width": 2, "branch_width": 2, "embedding_width": 2, "vocabulary": 100}
        for key in (key for key in minimums if key in defaults):
            choices: Any = get_choices(defaults[key])
            ranges[key] = Range(min=minimums[key], max=max(choices), log=True)
        depth = defaults["trunk_depth"]
        assert isinstance(depth, Range)
        ranges["trunk_depth"] = Range(min=0, max=depth.max)
    return defaults | ranges


def make_small_presets(preset: Params, epochs: int) -> tuple[Params, Params]:
    """A tiny and a small variant of `preset`. They underfit, so they have little regularisation."""
    plain: Params = preset | {"dropout": 0.0, "weight_decay": 0.03, "learning_rate": 0.02, "epochs": epochs}
    tiny: Params = plain | {
        "trunk_width": 8,
        "trunk_depth": 1,
        "numeric_encoding": "standard",
        "activation": "silu",
    }
    small: Params = tiny | {"trunk_width": 32, "trunk_depth": 2, "learning_rate": 0.01, "weight_decay": 0.3}
    return tiny | {"embedding_width": 4, "vocabulary": 500}, small | {
        "embedding_width": 8,
        "vocabulary": 4000,
    }


def sweep_loss_weights(space: SearchSpace, preset: Params) -> list[Params]:
    """Variants of `preset` that favour each head in turn, first mildly and then strongly."""
    weights = {name: entry for name, entry in space.distributions.items() if name.startswith("loss_weights/")}
    if not 1 < len(weights) <= _MAX_SWEPT_HEADS or not weights.keys() & space.searched:
        return []
    midpoints = {name: _get_midpoint(entry) for name, entry in weights.items()}
    # Where the other heads' weights are fixed, one weight must give the whole ratio.
    exponent = 0.5 if weights.keys() <= space.searched.keys() else 1
    return [
        preset
        | {
            name: midpoint * ratio ** (exponent if name == emphasized_head else -exponent)
            for name, midpoint in midpoints.items()
        }
        for ratio in _WEIGHT_RATIOS
        for emphasized_head in weights
    ]


def _get_midpoint(distribution: Any) -> float:
    choices: Any = get_choices(distribution)
    return sorted(choices)[len(choices) // 2] if choices else distribution.get_quantile(0.5)
