"""A network whose blocks end in optional layers, so that one traced graph serves several depths.

With dynamic widths, an absent layer is one of width 0 whose input is passed on instead. That adds a few
operations to each step, and no arithmetic.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from paretune.config.trial_config import Layer, TrialConfig
from paretune.networks.base import ForwardContext, Network
from paretune.networks.mlp import SharedBottomMLP

_MAX_GRAPH_COUNT = 16
# With more training steps than these, the optional layers take longer than a trace does.
_MAX_STEPS_WITH_ONE_OPTIONAL_LAYER, _MAX_STEPS_WITH_ALL_OPTIONAL_LAYERS = 5_000, 2_500


@dataclass(frozen=True)
class VariableDepthMLP(SharedBottomMLP):
    min_depths: tuple[int, ...] = ()  # of each block; its further layers are optional

    @property
    def trace_key(self) -> Hashable:
        return type(self), self.min_depths, super().trace_key

    def get_switches(self, member: Network) -> dict[str, np.ndarray]:
        """Returns the sizes that split each optional layer's input into a part to pass on, and the rest."""
        switches = {}
        for (block, layers), min_depth in zip(self.blocks.items(), self.min_depths, strict=True):
            depth = sum(layer.width > 0 for layer in layers)
            for index in range(min_depth, len(layers)):
                switches[f"{block}/{index}"] = np.array([-1, 0] if index == depth else [0, -1], np.int32)
        return switches

    def _select_output(self, block: str, outputs: list[tf.Tensor], context: ForwardContext) -> tf.Tensor:
        bypasses = [
            tf.split(inputs, context.switches[name], axis=1, num=2)[0]
            for index, inputs in enumerate(outputs)
            if (name := f"{block}/{index}") in context.switches
        ]
        return tf.concat([outputs[-1], *bypasses], axis=1) if bypasses else outputs[-1]

    def _get_block_width(self, block: str, widths: list[int]) -> int:
        return next(width for width in reversed(widths) if width)


class DepthPlanner:
    """Chooses the depths that share a graph, given a sample of the space's configurations."""

    def __init__(self, configs: Sequence[TrialConfig]) -> None:
        self._depths = np.array([_get_depths(config) for config in configs])
        self._combination_count = len(np.unique(self._depths, axis=0))
        self._pair_count = len(np.unique(self._depths // 2, axis=0))

    def get_depth_ranges(self, config: TrialConfig, step_count: int) -> list[range] | None:
        """Returns None if `config` should get a graph for its own depths."""
        if self._combination_count <= _MAX_GRAPH_COUNT or step_count > _MAX_STEPS_WITH_ONE_OPTIONAL_LAYER:
            return None
        depths = np.array(_get_depths(config))
        lows, highs = (
            np.minimum(self._depths.min(axis=0), depths),
            np.maximum(self._depths.max(axis=0), depths),
        )
        if self._pair_count <= _MAX_GRAPH_COUNT or step_count > _MAX_STEPS_WITH_ALL_OPTIONAL_LAYERS:
            lows, highs = np.maximum(lows, depths // 2 * 2), np.minimum(highs, depths // 2 * 2 + 1)
        return list(map(range, lows.tolist(), (highs + 1).tolist(), strict=True))


def _get_depths(config: TrialConfig) -> list[int]:
    return [len(config.trunk), *map(len, config.branches)]


def make_variable_depth_network(network: SharedBottomMLP, depth_ranges: Sequence[range]) -> VariableDepthMLP:
    """`depth_ranges` has the depths that the graph serves for each block, and includes `network`'s."""

    def extend(layers: tuple[Layer, ...], depths: range) -> tuple[Layer, ...]:
        template = next(iter((*layers, *network.trunk)), Layer(width=1, activation="relu"))
        return layers + (template.model_copy(update={"width": 0}),) * (depths[-1] - len(layers))

    trunk, *branches = map(extend, network.blocks.values(), depth_ranges, strict=True)
    return VariableDepthMLP(
        network.features,
        trunk,
        tuple(branches),
        network.units,
        network.embedding_width,
        network.lstm_width,
        min_depths=tuple(depths[0] for depths in depth_ranges),
    )
