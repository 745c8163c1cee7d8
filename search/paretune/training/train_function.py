"""The compiled loop: many steps, their validations and the tracking of the best epoch, in one call.

Batches, learning rates and the step count are tensors. `[M]` marks the member axis and `[T]` the table axis,
which exist only in a stack of several networks.
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import tensorflow as tf

from paretune.networks.base import ForwardContext, Network
from paretune.networks.losses import Losses
from paretune.pareto.objective import ERROR_FLOOR
from paretune.training.optimizers import FlatOptimizer, LayerwiseOptimizer
from paretune.training.packing import LOG_VARIANCES, WeightLayout
from paretune.training.tensors import NOISE_ROW_COUNT, DataTensors, gather_features


@dataclass(frozen=True)
class StaticConfig:
    """What a program is specialized for, besides the network and the shapes of its arguments."""

    update_rule: str
    has_weight_decay: bool
    has_dropout: bool
    has_loss_balance: bool
    uses_xla: bool
    has_dynamic_widths: bool
    has_user_code: bool
    is_on_gpu: bool


class LayoutTensors(NamedTuple):
    sizes: tf.Tensor  # these two are a `WeightLayout`, read only where the widths are dynamic
    shapes: dict[str, tf.Tensor]
    noise: tf.Tensor  # (NOISE_ROW_COUNT, width), uniform: gathering rows is much cheaper than drawing them


class RuntimeParams(NamedTuple):
    loss_weights: tf.Tensor  # ([M], heads)
    learns_balance: tf.Tensor  # ([M], 1): 0 or 1
    dropout: tf.Tensor  # ([M], 1, 1)
    keeps_last: tf.Tensor  # ([M],): whether every validation replaces the best weights
    switches: dict[str, tf.Tensor]  # see `Network.get_switches`


class StepSchedule(NamedTuple):
    """Rounds of steps, each followed by a validation or not. Arrays are padded to a fixed capacity.

    Indexes that the device gathers with are int64, because TensorFlow keeps int32 tensors in host memory.
    """

    batches: tf.Tensor  # (steps, [M], batch): row indexes
    noise_rows: tf.Tensor  # (steps, [M], batch)
    learning_rates: tf.Tensor  # (steps, [M])
    decay_factors: tf.Tensor  # (steps, [M])
    round_ends: tf.Tensor  # (rounds,)
    validates: tf.Tensor  # (rounds, [M])
    round_count: tf.Tensor
    table_indexes: tf.Tensor  # ([M],)


class BestEpoch(NamedTuple):
    score: tf.Tensor  # ([M],): infinite until a validation has a finite score
    weights: tf.Tensor  # ([M], weights)
    variables: list[tf.Tensor]
    outputs: tf.Tensor  # ([M], chunks, chunk, units), with 0 units if they are too large to keep


class TrainState(NamedTuple):
    optimizer: Any  # an `OptimizerState` of ([M], weights); inside the loop, what the optimizer loaded
    variables: list[tf.Tensor]  # non-trainable
    totals: tf.Tensor  # ([M], 2, heads): the training losses and errors, summed since the last validation
    best: BestEpoch


Arguments = tuple[DataTensors, LayoutTensors, RuntimeParams, StepSchedule, TrainState]


class TrainFunction:
    """One program. It is traced, and under XLA compiled, on its first call."""

    def __init__(self, network: Network, layout: WeightLayout, losses: Losses, config: StaticConfig) -> None:
        self.network, self.layout, self.losses, self.config = network, layout, losses, config
        self.variables = [] if config.uses_xla else FlatOptimizer.create_variables()
        self.step_seconds: float | None = None  # as last measured
        # A step is a chain of tiny operations, and the single-threaded executor has the least overhead for each.
        self._executor = "" if config.uses_xla or config.is_on_gpu else "SINGLE_THREADED_EXECUTOR"
        self._concrete_function: Any = None

    @property
    def is_compiled(self) -> bool:
        return self._concrete_function is not None

    def __call__(self, arguments: Arguments) -> tuple[TrainState, tf.Tensor]:
        """Also returns the history, (rounds, [M], 4, heads): training loss and error, then validation's."""
        function = self._concrete_function or self._trace(arguments)
        with tf.experimental.function_executor_type(self._executor):
            result = function(*arguments)
        self._concrete_function = function
        for variable in tf.nest.flatten(self.variables):
            variable.assign([0.0])  # a cached program must not keep a finished trial's weights in memory
        return result

    def lower(self, arguments: Arguments) -> str:
        """Returns the XLA program as StableHLO. Its parameters are the flattened `arguments`."""
        return self._make_function().experimental_get_compiler_ir(*arguments)(stage="stablehlo")

    def _make_function(self) -> Any:
        def run_loop(*arguments: Any) -> tuple[TrainState, tf.Tensor]:
            return _Loop(self, *arguments[:-1]).run(arguments[-1])

        return tf.function(run_loop, autograph=False, jit_compile=self.config.uses_xla)

    def _trace(self, arguments: Arguments) -> Any:
        with tf.experimental.function_executor_type(self._executor):
            function = self._make_function().get_concrete_function(*self._get_specs(arguments))
        if self._executor and self.config.has_user_code and _needs_second_thread(function.graph):
            self._executor = ""
            return self._trace(arguments)
        return function

    def _get_specs(self, arguments: Arguments) -> Arguments:
        data, layout, params, schedule, state = tf.nest.map_structure(tf.TensorSpec.from_tensor, arguments)
        if self.config.has_dynamic_widths:
            relax = partial(
                tf.nest.map_structure, lambda spec: tf.TensorSpec([None] * len(spec.shape), spec.dtype)
            )
            data = data._replace(features=relax(data.features))
            layout = layout._replace(noise=relax(layout.noise))
            best = state.best._replace(weights=relax(state.best.weights))
            state = state._replace(optimizer=relax(state.optimizer), best=best)
        return data, layout, params, schedule, state


class _Loop:
    """Builds the graph of one `TrainFunction`."""

    def __init__(
        self,
        function: TrainFunction,
        data: DataTensors,
        layout_tensors: LayoutTensors,
        params: RuntimeParams,
        schedule: StepSchedule,
    ) -> None:
        self._network, self._losses, self._config = function.network, function.losses, function.config
        self._params, self._schedule, self._noise = params, schedule, layout_tensors.noise
        self._is_stacked = schedule.table_indexes.shape.rank > 0
        self._data = data.select_tables(schedule.table_indexes) if self._is_stacked else data
        self._batches = schedule.batches
        if self._is_stacked:
            self._batches += schedule.table_indexes[:, None] * data.targets.shape[1]
        layout, rule = function.layout, self._config.update_rule
        if self._config.has_dynamic_widths:
            layout = WeightLayout(
                {name: layout_tensors.shapes[name] for name in layout.shapes}, layout_tensors.sizes
            )
        self._optimizer: Any = (
            LayerwiseOptimizer(rule, layout)
            if self._config.uses_xla
            else FlatOptimizer(rule, layout, function.variables)
        )

    def run(self, state: TrainState) -> tuple[TrainState, tf.Tensor]:
        schedule = self._schedule

        def run_round(
            index: tf.Tensor, step: tf.Tensor, state: TrainState, history: tf.Tensor
        ) -> tuple[Any, ...]:
            end, validates = tf.gather(schedule.round_ends, index), tf.gather(schedule.validates, index)
            step, *trained = _run_loop(lambda step, *_: step < end, self._run_step, (step, *state[:3]))
            optimizer, variables, totals = trained
            # Runs the validation zero or one times: `tf.cond` deadlocks on the single-threaded executor.
            _, best, validation_sums = _run_loop(
                lambda is_due, *_: is_due,
                lambda _, best, sums: (False, *self._validate(optimizer, variables, best, validates)),
                (tf.reduce_any(validates), state.best, totals),
            )
            history = tf.tensor_scatter_nd_update(
                history, [[index]], [tf.concat([totals, validation_sums], -2)]
            )
            state = TrainState(optimizer, variables, _select(validates, tf.zeros_like(totals), totals), best)
            return index + 1, step, state, history

        history = tf.zeros([*schedule.validates.shape, 4, state.totals.shape[-1]])
        state = state._replace(optimizer=self._optimizer.load(state.optimizer))
        _, _, state, history = _run_loop(
            lambda index, *_: index < schedule.round_count, run_round, (0, 0, state, history)
        )
        return state._replace(optimizer=self._optimizer.save(state.optimizer)), history

    def _run_step(
        self, step: tf.Tensor, optimizer: Any, variables: list[tf.Tensor], totals: tf.Tensor
    ) -> tuple[Any, ...]:
        schedule, params = self._schedule, self._params
        batch = tf.gather(self._batches, step)
        sources, weights = self._optimizer.read_weights(optimizer)
        context = ForwardContext(True, switches=params.switches)
        if self._config.has_dropout:
            context = ForwardContext(True, self._make_dropout(step), params.switches)
        row_weights = tf.gather(self._data.weights, batch)
        _, sums, variables, penalties = self._evaluate(batch, row_weights, weights, variables, context)
        losses, batch_size = sums[0], batch.shape[-1]
        if self._config.has_loss_balance:  # Kendall et al. (2018)
            log_variances = weights[LOG_VARIANCES] * params.learns_balance
            losses = losses * tf.exp(-log_variances) + log_variances * batch_size
        output_gradients = [params.loss_weights / batch_size, *map(tf.ones_like, penalties)]
        gradients = tf.gradients([losses, *penalties], sources, output_gradients)
        decay = tf.gather(schedule.decay_factors, step) if self._config.has_weight_decay else None
        rate = tf.gather(schedule.learning_rates, step)
        optimizer = self._optimizer.apply_gradients(optimizer, gradients, rate, decay)
        return step + 1, optimizer, variables, totals + tf.stack(sums, -2)

    def _validate(
        self, optimizer: Any, variables: list[tf.Tensor], best: BestEpoch, validates: tf.Tensor
    ) -> tuple[BestEpoch, tf.Tensor]:
        _, weights = self._optimizer.read_weights(optimizer)
        context, kept_units = ForwardContext(switches=self._params.switches), best.outputs.shape[-1]

        def evaluate_chunk(chunk: tuple[tf.Tensor, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
            outputs, sums, *_ = self._evaluate(*chunk, weights, variables, context)
            return outputs[..., :kept_units], tf.stack(sums, -2)

        rows, row_weights = self._data.validation_rows, self._data.validation_weights
        if rows.shape[0] == 1:
            outputs, sums = evaluate_chunk((rows[0], row_weights[0]))
            outputs = tf.expand_dims(outputs, -3)
        else:
            outputs, sums = tf.map_fn(
                evaluate_chunk,
                (rows, row_weights),
                parallel_iterations=1,
                fn_output_signature=(tf.float32,) * 2,
            )
            outputs = tf.transpose(outputs, [1, 0, 2, 3]) if self._is_stacked else outputs
            sums = tf.reduce_sum(sums, axis=0)
        # The rule of `pareto.objective.scalarize`; the loss weights have no part in it.
        score = tf.reduce_mean(tf.math.log(sums[..., 1, :] / self._data.dummy_errors + ERROR_FLOOR), axis=-1)
        is_best = validates & ((score < best.score) | self._params.keeps_last)
        current = BestEpoch(score, self._optimizer.save(optimizer).weights, variables, outputs)
        return tf.nest.map_structure(partial(_select, is_best), current, best), sums

    def _evaluate(
        self,
        rows: tf.Tensor,
        row_weights: tf.Tensor,
        weights: dict[str, tf.Tensor],
        variables: list[tf.Tensor],
        context: ForwardContext,
    ) -> tuple[tf.Tensor, list[tf.Tensor], list[tf.Tensor], list[tf.Tensor]]:
        """Returns the outputs, the summed losses and errors, the new variables and the penalties."""
        data = self._data
        features = gather_features(data.features, rows)
        outputs, variables, penalties = self._network.forward(weights, variables, features, context)
        outputs.set_shape([*rows.shape, self._losses.units])
        losses_and_errors = self._losses(outputs, tf.gather(data.targets, rows), data.centers, data.scales)
        sums = [tf.reduce_sum(values * row_weights, axis=-2) for values in losses_and_errors]
        return outputs, sums, variables, penalties

    def _make_dropout(self, step: tf.Tensor) -> Callable[[str, tf.Tensor], tf.Tensor]:
        noise_rows, rate = tf.gather(self._schedule.noise_rows, step), self._params.dropout

        def apply_dropout(layer_name: str, values: tf.Tensor) -> tf.Tensor:
            offset = zlib.crc32(layer_name.encode()) % NOISE_ROW_COUNT  # a name is the same in any stack
            noise = tf.gather(self._noise, (noise_rows + offset) % NOISE_ROW_COUNT)[
                ..., : tf.shape(values)[-1]
            ]
            return values * (tf.cast(noise >= rate, tf.float32) / (1 - rate))

        return apply_dropout


def _needs_second_thread(graph: tf.Graph) -> bool:
    """Whether the graph has a `tf.cond` or another nested call, which deadlock on the single-threaded executor."""
    return any(
        "PyFunc" in node.op or any(value.HasField("func") or value.list.func for value in node.attr.values())
        for function in graph.as_graph_def().library.function
        for node in function.node_def
        if node.op not in ("While", "StatelessWhile")
    )


def _run_loop(condition: Any, body: Any, loop_variables: tuple[Any, ...]) -> Any:
    return tf.while_loop(condition, body, loop_variables, parallel_iterations=1)


def _select(condition: tf.Tensor, if_true: tf.Tensor, if_false: tf.Tensor) -> tf.Tensor:
    """`tf.where` with a condition of the shape ([M],), which applies to the first axis."""
    return tf.raw_ops.Select(condition=condition, x=if_true, y=if_false)
