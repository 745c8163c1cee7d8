"""Runs one program on as many networks as it has slots."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from paretune.networks.padded_mlp import PaddedMLP
from paretune.training.fold_training import FoldTraining
from paretune.training.optimizers import get_learning_rates
from paretune.training.packing import WeightLayout, pad_array, stack_structures, unstack_structure
from paretune.training.tensors import DataTensors, get_dropout_noise
from paretune.training.train_function import Arguments, LayoutTensors, StepSchedule, TrainFunction

_MAX_ROUNDS = 128
_MAX_STEPS = 2048
_MAX_SCHEDULED_ROWS = 2**20
_MIN_CAPACITY = 16


@dataclass
class TrainingStats:
    """A worker's counters. FLOPs are those of the dense layers' matrix products in training steps."""

    program_count: int = 0  # traced, and under XLA also compiled
    call_count: int = 0
    member_step_count: int = 0
    slot_step_count: int = 0  # idle slots included
    unpadded_flops: float = 0.0
    padded_flops: float = 0.0  # idle slots included


class VectorizedTrainer:
    """Networks keep their own state, and are assigned to slots anew for each call.

    So each is at its own step of its own schedule, and a slot is free as soon as its network ends.
    """

    def __init__(
        self,
        function: TrainFunction,
        layout: WeightLayout,
        stats: TrainingStats,
        *,
        step_seconds: float,
        slot_count: int = 1,
        table_count: int = 1,
    ) -> None:
        """`step_seconds` is a first estimate. `table_count` bounds the distinct folds in one call."""
        self.function, self.layout, self._stats = function, layout, stats
        self.slot_count, self._table_count = slot_count, table_count
        self.step_seconds, self.compile_seconds = step_seconds, 0.0
        self._tables: list[DataTensors] = []
        self._data: DataTensors | None = None
        width = max(
            (shape[-1] for name, shape in layout.shapes.items() if shape and "output" not in name), default=1
        )
        self._layout_tensors = LayoutTensors(
            tf.constant(layout.sizes, tf.int32),
            {name: tf.constant(shape, tf.int32) for name, shape in layout.shapes.items()}
            if function.config.has_dynamic_widths
            else {},
            get_dropout_noise(2 ** (width - 1).bit_length() if function.config.has_dropout else 1),
        )

    def select_members(self, candidates: Sequence[FoldTraining]) -> list[FoldTraining]:
        """Returns the first candidates that fit into one call."""
        members: list[FoldTraining] = []
        table_ids: set[int] = set()
        for candidate in candidates:
            if (
                len(members) < self.slot_count
                and len(table_ids | {id(candidate.tensors)}) <= self._table_count
            ):
                members.append(candidate)
                table_ids.add(id(candidate.tensors))
        return members

    def compile(self, member: FoldTraining) -> None:
        """Makes the first call with no steps, so that its time counts against no trial."""
        start_time = time.monotonic()
        _, history = self.function(self.make_arguments([member], np.zeros(0, int), np.zeros((0, 1), bool)))
        history.numpy()
        self._stats.program_count += 1
        self.compile_seconds = time.monotonic() - start_time

    def train(self, members: Sequence[FoldTraining], max_steps: int, max_seconds: float = math.inf) -> None:
        """Advances all `members` in one call, by at least one step and at most `max_steps`."""
        max_timed_steps = max_seconds / self.step_seconds if math.isfinite(self.step_seconds) else 1
        step_count = int(max(min(max_steps, self._get_capacity(members[0]), max_timed_steps), 1))
        round_ends, validates = self.plan_rounds(members, step_count, is_at_stop=step_count == max_steps)
        seconds = self._call(members, round_ends, validates)
        # A short call's time is mostly overhead, so it cannot show that steps have become slower.
        if seconds > max_seconds / 4 or seconds / round_ends[-1] < self.step_seconds:
            self.function.step_seconds = self.step_seconds = seconds / round_ends[-1]

    def validate(self, members: Sequence[FoldTraining]) -> None:
        self._call(members, np.zeros(1, int), np.ones((1, len(members)), bool))

    def release_tables(self) -> None:
        self._tables, self._data = [], None

    def shrink(self) -> None:
        """Halves the slots. The program has to be compiled again."""
        previous = self.function
        self.function = TrainFunction(previous.network, previous.layout, previous.losses, previous.config)
        self.slot_count //= 2
        self._table_count = min(self._table_count, self.slot_count)
        self.release_tables()

    @staticmethod
    def plan_rounds(
        members: Sequence[FoldTraining], step_count: int, *, is_at_stop: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns each round's last step, and which members are validated after it, (rounds, members).

        A call ends at a validation if it can, which keeps the members' epochs aligned and their validations shared.
        """
        offsets = [member.get_validation_offsets(step_count) for member in members]
        round_ends = np.unique(np.concatenate(offsets))
        if is_at_stop or not len(round_ends):
            round_ends = np.union1d(round_ends, [step_count])
        validates = np.zeros((len(round_ends), len(members)), bool)
        for index, member_offsets in enumerate(offsets):
            validates[np.searchsorted(round_ends, member_offsets), index] = True
        return round_ends[:_MAX_ROUNDS], validates[:_MAX_ROUNDS]

    def make_arguments(
        self, members: Sequence[FoldTraining], round_ends: np.ndarray, validates: np.ndarray
    ) -> Arguments:
        slots = [
            *members,
            *[members[0]] * (self.slot_count - len(members)),
        ]  # an idle slot's result is discarded
        params = slots[0].params
        if self.slot_count > 1:
            params = tf.nest.map_structure(
                lambda *values: np.stack(values), *(member.params for member in slots)
            )
        data = self._load_tables(members)
        return (
            data,
            self._layout_tensors,
            tf.nest.map_structure(tf.constant, params),
            self._make_schedule(members, round_ends, validates),
            stack_structures([member.state for member in slots]),
        )

    def _call(self, members: Sequence[FoldTraining], round_ends: np.ndarray, validates: np.ndarray) -> float:
        start_time, step_count = time.monotonic(), int(round_ends[-1])
        state, history = self.function(self.make_arguments(members, round_ends, validates))
        history = history.numpy().reshape(_MAX_ROUNDS, self.slot_count, 4, -1)[: len(round_ends)]
        states = unstack_structure(state, self.slot_count)
        seconds = time.monotonic() - start_time
        for index, member in enumerate(members):
            is_due = validates[:, index]
            member.record_call(states[index], step_count, round_ends[is_due], history[is_due, index])
            member.seconds += seconds / len(members)
        self._stats.call_count += 1
        self._stats.member_step_count += step_count * len(members)
        self._stats.slot_step_count += step_count * self.slot_count
        if isinstance(network := self.function.network, PaddedMLP):
            flops = 6 * step_count * members[0].sampler.batch_size  # one forward and two backward products
            self._stats.unpadded_flops += flops * sum(
                member.network.multiplication_count for member in members
            )
            self._stats.padded_flops += flops * self.slot_count * network.multiplication_count
        return seconds

    def _get_capacity(self, member: FoldTraining) -> int:
        step_count = _MAX_SCHEDULED_ROWS // (member.sampler.batch_size * self.slot_count)
        return min(_MAX_STEPS, max(step_count, _MIN_CAPACITY))

    def _load_tables(self, members: Sequence[FoldTraining]) -> DataTensors:
        """Pads and stacks the members' tables on the device, unless the last call already had them."""
        required_tables = {id(member.tensors): member.tensors for member in members}
        if self._data is None or not required_tables.keys() <= set(map(id, self._tables)):
            tables = list((required_tables | {id(table): table for table in self._tables}).values())[
                : self._table_count
            ]
            self.release_tables()
            network = self.function.network
            padded = [
                table.pad_features(network.features.dense) if isinstance(network, PaddedMLP) else table
                for table in tables
            ]
            padded += padded[:1] * (self._table_count - len(padded))
            is_stacked = self.slot_count > 1
            data = (
                tf.nest.map_structure(lambda *tensors: tf.stack(tensors), *padded)
                if is_stacked
                else padded[0]
            )
            self._tables, self._data = tables, data
            return data
        return self._data

    def _make_schedule(
        self, members: Sequence[FoldTraining], round_ends: np.ndarray, validates: np.ndarray
    ) -> StepSchedule:
        step_count = round_ends[-1] if len(round_ends) else 0
        shape = (self._get_capacity(members[0]), self.slot_count)
        batches = np.zeros((2, *shape, members[0].sampler.batch_size), np.int64)
        rates = np.zeros((2, *shape), np.float32)
        table_indexes = np.zeros(self.slot_count, np.int64)
        table_ids = list(map(id, self._tables))
        for slot, member in enumerate(members):
            config, steps = member.job.trial_config, np.arange(member.step, member.step + step_count)
            batches[:, :step_count, slot] = member.sampler.get_batches(member.step, step_count)
            rates[:, :step_count, slot] = get_learning_rates(
                config, steps, config.epochs * member.sampler.steps_per_epoch
            )
            table_indexes[slot] = table_ids.index(id(member.tensors))
        padded_validates = pad_array(validates, (_MAX_ROUNDS, self.slot_count))
        slots = slice(None) if self.slot_count > 1 else 0
        schedule = StepSchedule(
            batches=batches[0, :, slots],
            noise_rows=batches[1, : None if self.function.config.has_dropout else 0, slots],
            learning_rates=rates[0, :, slots],
            decay_factors=rates[1, :, slots],
            round_ends=pad_array(round_ends.astype(np.int32), [_MAX_ROUNDS]),
            validates=padded_validates[:, slots],
            round_count=np.int32(len(round_ends)),
            table_indexes=table_indexes[slots],
        )
        return StepSchedule(*map(tf.constant, schedule))
