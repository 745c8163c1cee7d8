"""A dense network with fixed shapes that can compute any of several smaller ones.

A member's weights fill the leading corner of each array, and the rest is zero. Every activation maps 0 to 0,
so a padded unit has no output and no gradient, and stays zero. Depths and activations are run-time switches.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np
import tensorflow as tf

from paretune.config.trial_config import Layer
from paretune.features.preprocessor import FeatureShapes
from paretune.networks.base import ForwardContext, Network
from paretune.networks.mlp import ACTIVATIONS, SharedBottomMLP

_WIDTH_MULTIPLE = 16


@dataclass(frozen=True, kw_only=True)
class PaddedMLP(SharedBottomMLP):
    min_depths: tuple[int, ...]  # of each block
    activations: tuple[str, ...]

    has_dynamic_widths = False

    @property
    def trace_key(self) -> Hashable:
        return self

    def contains(self, member: SharedBottomMLP) -> bool:
        blocks = zip(self.min_depths, self.blocks.values(), member.blocks.values(), strict=True)
        return member.features.dense <= self.features.dense and all(
            min_depth <= len(layers) <= len(padded_layers)
            and all(
                layer.width <= padded.width and layer.activation in self.activations
                for layer, padded in zip(layers, padded_layers, strict=False)
            )
            for min_depth, padded_layers, layers in blocks
        )

    def get_switches(self, member: Network) -> dict[str, np.ndarray]:
        """Returns each block's depth and each layer's index in `activations`, where members can differ."""
        assert isinstance(member, SharedBottomMLP)
        switches = {}
        for block, padded_layers in self.blocks.items():
            layers = member.blocks[block]
            if self._get_min_depth(block) < len(padded_layers):
                switches[block] = len(layers)
            if len(self.activations) > 1:
                for index, layer in enumerate((*layers, *padded_layers[len(layers) :])):
                    switches[f"{block}/{index}"] = self.activations.index(layer.activation)
        return {name: np.full((1, 1), value, np.int64) for name, value in switches.items()}

    def _get_min_depth(self, block: str) -> int:
        return self.min_depths[list(self.blocks).index(block)]

    def _activate(self, name: str, layer: Layer, values: tf.Tensor, context: ForwardContext) -> tf.Tensor:
        return _select(context.switches.get(name), 0, [ACTIVATIONS[key](values) for key in self.activations])

    def _select_output(self, block: str, outputs: list[tf.Tensor], context: ForwardContext) -> tf.Tensor:
        min_depth = self._get_min_depth(block)
        width = self._get_block_width(block, [output.shape[-1] for output in outputs])
        options = [pad_last_axis(output, width) for output in outputs[min_depth:]]
        return _select(context.switches.get(block), min_depth, options)

    def _get_block_width(self, block: str, widths: list[int]) -> int:
        return max(widths[self._get_min_depth(block) :])


def make_padded_network(members: Sequence[SharedBottomMLP]) -> PaddedMLP:
    """Returns the smallest network that contains all `members`, with widths rounded up to a few sizes."""
    blocks = list(zip(*(member.blocks.values() for member in members), strict=True))
    activations = sorted({layer.activation for block in blocks for layers in block for layer in layers})
    trunk, *branches = (
        tuple(
            Layer(
                width=_round_up_width(max(layer.width for layer in level if layer)), activation=activations[0]
            )
            for level in zip_longest(*block)
        )
        for block in blocks
    )
    feature_count = max(member.features.dense for member in members)
    return PaddedMLP(
        FeatureShapes(-(-feature_count // _WIDTH_MULTIPLE) * _WIDTH_MULTIPLE),
        trunk,
        tuple(branches),
        members[0].units,
        min_depths=tuple(min(map(len, block)) for block in blocks),
        activations=tuple(activations),
    )


def pad_last_axis(values: tf.Tensor, width: int) -> tf.Tensor:
    missing = width - values.shape[-1]
    return tf.pad(values, [[0, 0]] * (values.shape.rank - 1) + [[0, missing]]) if missing else values


def _round_up_width(width: int) -> int:
    """Returns the next of 16, 32, 48, 64, 96, 128, 192, 256, ..."""
    step = max(_WIDTH_MULTIPLE, 2 ** (width - 1).bit_length() // 4)
    return -(-width // step) * step


def _select(switch: tf.Tensor | None, first_value: int, options: list[tf.Tensor]) -> tf.Tensor:
    """Returns `options[switch - first_value]` for each member. `switch` has the shape ([members,] 1, 1)."""
    selected = options[0]
    for value, option in enumerate(options[1:], first_value + 1):
        selected = tf.where(tf.equal(switch, value), option, selected)
    return selected
