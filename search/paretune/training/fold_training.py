"""One network that is being trained on one fold: its state between calls of a program, and its results."""

import math
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from paretune.features.fold_data import FoldData
from paretune.metrics.scoring import Predictions
from paretune.networks.base import ForwardContext, Network, Weights
from paretune.pareto.objective import scalarize
from paretune.training.checkpoint import LearningCurves
from paretune.training.jobs import FoldJob
from paretune.training.optimizers import OptimizerState
from paretune.training.packing import WeightLayout, crop_array
from paretune.training.tensors import BatchSampler, DataTensors, gather_features
from paretune.training.train_function import BestEpoch, RuntimeParams, TrainState

# Above this, the loop does not copy the validation outputs at each best epoch: they are computed on demand.
_MAX_KEPT_OUTPUTS = 2_000_000


@dataclass(frozen=True)
class FoldSetup:
    """A `FoldJob` with its data and its network."""

    job: FoldJob
    fold_data: FoldData
    tensors: DataTensors
    sampler: BatchSampler
    network: Network


class FoldTraining:
    def __init__(self, setup: FoldSetup, host_network: Network, layout: WeightLayout) -> None:
        """`host_network` is what the program computes: `setup.network`, or a padded network that contains it."""
        self.job, self.fold_data, self.tensors = setup.job, setup.fold_data, setup.tensors
        self.sampler, self.network = setup.sampler, setup.network
        self._host_network, self._layout = host_network, layout
        self.step = 0
        self.seconds = 0.0
        self.params = self._make_params()
        self.state = self._make_initial_state()
        self._validation_steps: list[int] = []
        self._history: list[np.ndarray] = []  # (4, heads) for each validation

    @property
    def epoch(self) -> float:
        return self.step / self.sampler.steps_per_epoch

    @property
    def is_validated(self) -> bool:
        return self._validation_steps[-1:] == [self.step]

    @property
    def has_diverged(self) -> bool:
        """Whether the last training loss was not finite."""
        return bool(self._history) and not np.isfinite(self._history[-1][0]).all()

    @property
    def has_best_epoch(self) -> bool:
        return float(self.state.best.score) < math.inf

    def count_steps_until(self, epoch: int) -> int:
        return epoch * self.sampler.steps_per_epoch - self.step

    def get_validation_offsets(self, step_count: int) -> np.ndarray:
        """Returns after how many of the next `step_count` steps a validation is due."""
        stride = self.job.validation_stride * self.sampler.steps_per_epoch
        offsets = np.arange(stride - self.step % stride, step_count + 1, stride)
        last_offset = self.count_steps_until(self.job.epochs)
        return np.append(offsets, last_offset) if last_offset <= step_count else offsets

    def record_call(
        self, state: TrainState, step_count: int, offsets: np.ndarray, history: np.ndarray
    ) -> None:
        self._validation_steps += (self.step + offsets).tolist()
        self._history += list(history)
        self.state, self.step = state, self.step + step_count

    def get_curves(self) -> tuple[LearningCurves, np.ndarray]:
        """Also returns each validation's score, where lower is better."""
        values = np.array(self._history, float)
        step_counts = np.maximum(np.diff(self._validation_steps, prepend=0), 1)
        values[:, :2] /= step_counts[:, None, None] * self.sampler.batch_size
        with np.errstate(all="ignore"):
            scores = scalarize(values[:, 3] / self.fold_data.dummy_errors, np.ones(values.shape[2]))
        values[:, 1::2] *= self.fold_data.error_units
        return LearningCurves(np.array(self._validation_steps) / self.sampler.steps_per_epoch, values), scores

    def get_best_weights(self) -> Weights:
        best = self.state.best
        padded = self._host_network.unpack_weights(self._layout.split_array(best.weights.numpy()))
        weights = {
            name: crop_array(padded[name], shape).copy() for name, shape in self.network.shapes.items()
        }
        return weights | {
            name: value.numpy() for name, value in zip(self._variable_names, best.variables, strict=True)
        }

    def predict_validation_rows(self) -> Predictions:
        """With the best weights."""
        outputs, row_count = self.state.best.outputs, len(self.fold_data.validation_rows)
        if outputs.shape[-1]:
            return self.fold_data.decode_outputs(outputs.numpy().reshape(-1, outputs.shape[-1])[:row_count])
        return self.fold_data.decode_outputs(self._compute_outputs(row_count))

    def _compute_outputs(self, row_count: int) -> np.ndarray:
        packed = self.network.pack_weights(self.get_best_weights())
        weights = {name: tf.constant(packed[name]) for name in self.network.packed_shapes}
        outputs = np.empty((row_count, self._unit_count), np.float32)
        chunk_size = self.tensors.validation_rows.shape[1]
        for start in range(0, row_count, chunk_size):
            features = gather_features(
                self.tensors.features, self.tensors.validation_rows[start // chunk_size]
            )
            chunk, *_ = self.network.forward(weights, self.state.best.variables, features, ForwardContext())
            outputs[start : start + chunk_size] = chunk.numpy()[: row_count - start]
        return outputs

    @property
    def _unit_count(self) -> int:
        return sum(map(len, self.fold_data.initial_outputs))

    def _make_params(self) -> RuntimeParams:
        config = self.job.trial_config
        return RuntimeParams(
            loss_weights=np.array(config.loss_weights, np.float32),
            learns_balance=np.array([config.loss_balance == "uncertainty"], np.float32),
            dropout=np.full((1, 1), config.dropout, np.float32),
            keeps_last=np.array(self.job.stop_epoch is not None),
            switches=self._host_network.get_switches(self.network),
        )

    def _make_initial_state(self) -> TrainState:
        initial = self.network.initialize_weights(self.job.seed, self.fold_data.initial_outputs)
        self._variable_names = [name for name in initial if name not in self.network.shapes]
        variables = [tf.constant(initial[name]) for name in self._variable_names]
        weights = tf.identity(self._layout.join_arrays(self._host_network.pack_weights(initial)))
        zeros, chunk_shape = tf.zeros_like(weights), self.tensors.validation_rows.shape
        keeps_outputs = math.prod(chunk_shape) * self._unit_count <= _MAX_KEPT_OUTPUTS
        outputs = tf.zeros([*chunk_shape, self._unit_count if keeps_outputs else 0])
        return TrainState(
            OptimizerState(weights, zeros, zeros),
            variables,
            tf.zeros([2, len(self.params.loss_weights)]),
            BestEpoch(tf.constant(math.inf), weights, variables, outputs),
        )
