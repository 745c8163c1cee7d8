"""Builds a job's networks and assigns each to a trainer, reusing the programs that are already compiled."""

import math
import time
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import tensorflow as tf
from cachetools import LRUCache

from paretune.config.search_space import SearchSpace
from paretune.config.trial_config import (
    STEP_OVERHEAD_SECONDS,
    TrialConfig,
    count_step_flops,
    estimate_step_seconds,
)
from paretune.config.validation import is_code_reference
from paretune.data.dataset import Split
from paretune.features.preprocessor import FeatureShapes
from paretune.networks.base import Network, NetworkConfig
from paretune.networks.losses import Losses
from paretune.networks.mlp import SharedBottomMLP
from paretune.networks.padded_mlp import PaddedMLP, make_padded_network
from paretune.networks.registry import build_network
from paretune.networks.variable_depth_mlp import DepthPlanner, make_variable_depth_network
from paretune.training.device import measure_flops_per_second
from paretune.training.distillation import make_student_losses
from paretune.training.fold_cache import FoldCache
from paretune.training.fold_training import FoldSetup, FoldTraining
from paretune.training.jobs import FoldJob, WorkerContext
from paretune.training.optimizers import get_update_rule
from paretune.training.packing import LOG_VARIANCES, WeightLayout
from paretune.training.stacking import StackPlanner, choose_slot_count
from paretune.training.train_function import StaticConfig, TrainFunction
from paretune.training.trainer import TrainingStats, VectorizedTrainer

_MIN_XLA_STEPS = 20_000  # on a CPU, fewer steps save less time than XLA takes to compile
_MAX_CACHED_PROGRAMS = 48
_MAX_CACHED_CUSTOM_PROGRAMS = 12  # each holds a Keras model
_SAMPLE_SIZE = 256
_SLOT_FRACTION = 0.5  # of `stack_size`; the other jobs wait, so that a slot is refilled without the driver
_MAX_STACKED_TABLE_BYTES = 2**26
_NOMINAL_COMPILE_SECONDS = 3.0  # on an idle core, until a compilation has been timed
_MAX_COMPILE_FRACTION = 0.2  # of the time left


@dataclass(frozen=True)
class FoldBinding:
    fold: FoldTraining
    trainer: VectorizedTrainer


class TrainerFactory:
    def __init__(self, context: WorkerContext, *, stack_size: int = 1) -> None:
        self._dataset, self._config, self._code = context.dataset, context.config, context.code
        self._stack_size = stack_size
        self.fold_cache, self.stats = FoldCache(context), TrainingStats()
        self._setup_seconds = self._setup_cpu_seconds = 0.0
        self.stacks: dict[Hashable, VectorizedTrainer] = {}
        custom_losses = {
            head.name: self._code.load_function(head.loss)
            for head in self._dataset.head_columns
            if is_code_reference(head.loss)
        }
        self._losses, self._has_custom_loss = Losses(self._dataset.heads, custom_losses), bool(custom_losses)
        self._functions: LRUCache[Hashable, TrainFunction] = LRUCache(
            _MAX_CACHED_CUSTOM_PROGRAMS if self._config.model else _MAX_CACHED_PROGRAMS
        )

    @cached_property
    def baseline(self) -> TrialConfig | None:
        baseline = SearchSpace(self._config).get_baseline()
        return baseline[1] if baseline else None

    def make_network(self, trial_config: TrialConfig, feature_shapes: FeatureShapes, seed: int) -> Network:
        build_function = self._code.load_function(self._config.model) if self._config.model else None
        return build_network(
            NetworkConfig(trial_config, feature_shapes, self._dataset.heads, seed, build_function)
        )

    def make_setup(self, job: FoldJob) -> FoldSetup:
        cache = self.fold_cache
        fold_data = cache.get_fold_data(job.split, job.trial_config, job.soft_targets)
        network = self.make_network(job.trial_config, fold_data.preprocessor.shapes, job.seed)
        return FoldSetup(
            job, fold_data, cache.get_tensors(fold_data), cache.get_sampler(job, fold_data), network
        )

    def start_folds(self, jobs: Sequence[FoldJob], seconds_left: float = math.inf) -> list[FoldBinding]:
        """`jobs` are the folds of one configuration."""
        start_time, start_cpu_time = time.monotonic(), time.process_time()
        setups = [self.make_setup(job) for job in jobs]
        networks = [network for setup in setups if (network := self._as_compilable(setup.network))]
        hosts = [setup.network for setup in setups]
        padded = None
        if jobs[0].soft_targets and not self.fold_cache.is_on_gpu:
            networks = []  # students of all sizes share one plain graph
        if networks and self._stack_size > 1 and not jobs[0].soft_targets:
            containing = self._planner.find_containing(networks)
            self._setup_seconds += time.monotonic() - start_time
            self._setup_cpu_seconds += time.process_time() - start_cpu_time
            can_compile = self._should_compile(seconds_left)
            padded = self._choose_padded_network(networks, containing, can_compile=can_compile)
        elif networks:
            hosts = self._choose_hosts(networks, setups[0])
        if padded:
            hosts = [padded] * len(setups)
            trainers = [self._get_stack(padded, setup, seconds_left) for setup in setups]
        else:
            trainers = list(map(self._make_single_trainer, hosts, setups, strict=True))
        return [
            FoldBinding(FoldTraining(setup, host, trainer.layout), trainer)
            for setup, host, trainer in zip(setups, hosts, trainers, strict=True)
        ]

    def _choose_hosts(self, networks: Sequence[SharedBottomMLP], setup: FoldSetup) -> list[Network]:
        """Returns the network whose program trains each fold on an unstacked worker."""
        step_count = self._count_search_steps(setup)
        if self.fold_cache.is_on_gpu or step_count >= _MIN_XLA_STEPS:
            # The folds' feature counts differ a little; padded alike, they share a program.
            return [make_padded_network(networks)] * len(networks)
        depth_ranges = self._depth_planner.get_depth_ranges(setup.job.trial_config, step_count)
        if depth_ranges is None:
            return list(networks)
        return [make_variable_depth_network(network, depth_ranges) for network in networks]

    def _as_compilable(self, network: Network) -> SharedBottomMLP | None:
        if isinstance(network, SharedBottomMLP) and network.is_dense and not self._has_custom_loss:
            return network
        return None

    def _count_search_steps(self, setup: FoldSetup) -> int:
        """The kind of program depends on this count and never on the clock, so that a seed repeats its results."""
        cache = self.fold_cache
        row_count = min(cache.min_training_row_count, len(setup.fold_data.training_rows))
        return setup.job.trial_config.epochs * -(-row_count // setup.sampler.batch_size) * cache.fold_count

    @cached_property
    def _depth_planner(self) -> DepthPlanner:
        return DepthPlanner(self._sampled_configs)

    def _make_layout(self, network: Network, *, has_loss_balance: bool) -> WeightLayout:
        balance = {LOG_VARIANCES: (len(self._dataset.heads),)} if has_loss_balance else {}
        return WeightLayout.from_shapes(network.packed_shapes | balance)

    def _make_single_trainer(self, network: Network, setup: FoldSetup) -> VectorizedTrainer:
        config, uses_xla = setup.job.trial_config, isinstance(network, PaddedMLP)
        # Where a new program is expensive, one serves trials with and without decay and loss balance.
        is_general = uses_xla or not network.has_dynamic_widths
        static_config = StaticConfig(
            update_rule=get_update_rule(config),
            has_weight_decay=is_general or config.weight_decay > 0,
            has_dropout=config.dropout > 0,
            has_loss_balance=is_general or config.loss_balance == "uncertainty",
            uses_xla=uses_xla,
            has_dynamic_widths=network.has_dynamic_widths and not self.fold_cache.is_on_gpu,
            has_user_code=self._has_custom_loss or self._config.model is not None,
            is_on_gpu=self.fold_cache.is_on_gpu,
        )
        layout = self._make_layout(network, has_loss_balance=static_config.has_loss_balance)
        losses = make_student_losses(self._dataset.heads) if setup.job.soft_targets else self._losses
        key: tuple[Hashable, ...] = (
            network.trace_key,
            static_config,
            tuple(layout.shapes),
            _get_data_key(setup),
        )
        if not static_config.has_dynamic_widths:
            features = () if uses_xla else [tuple(values.shape) for values in setup.tensors.features.values()]
            key += (*layout.shapes.values(), *features)
        if key not in self._functions:
            self._functions[key] = TrainFunction(network, layout, losses, static_config)
        function = self._functions[key]
        step_seconds = estimate_step_seconds(network.multiplication_count, setup.sampler.batch_size)
        if function.step_seconds and not static_config.has_dynamic_widths:
            step_seconds = function.step_seconds
        return VectorizedTrainer(function, layout, self.stats, step_seconds=step_seconds)

    @cached_property
    def _sampled_configs(self) -> list[TrialConfig]:
        space, rng = SearchSpace(self._config), np.random.default_rng(0)
        configs = [space.to_trial_config(space.sample(rng)) for _ in range(_SAMPLE_SIZE)]
        return configs + ([self.baseline] if self.baseline else [])

    @cached_property
    def _planner(self) -> StackPlanner:
        feature_shapes: dict[str, FeatureShapes] = {}
        for config in self._sampled_configs:
            if config.numeric_encoding not in feature_shapes:
                # The refit has the most rows, and so the most categories and bins. Folds get a margin.
                shapes = self.fold_cache.get_fold_data(Split("refit"), config).preprocessor.shapes
                feature_shapes[config.numeric_encoding] = replace(
                    shapes, dense=math.ceil(1.05 * shapes.dense)
                )
        networks = (
            self.make_network(config, feature_shapes[config.numeric_encoding], 0)
            for config in self._sampled_configs
        )
        return StackPlanner(
            [compilable for network in networks if (compilable := self._as_compilable(network))]
        )

    def _should_compile(self, seconds_left: float) -> bool:
        slowdown = self._setup_seconds / max(self._setup_cpu_seconds, 1e-3)  # above 1 on a busy machine
        measured_seconds = [stack.compile_seconds for stack in self.stacks.values() if stack.compile_seconds]
        seconds = (
            np.mean(measured_seconds) if measured_seconds else _NOMINAL_COMPILE_SECONDS * max(slowdown, 1)
        )
        return bool(seconds < _MAX_COMPILE_FRACTION * seconds_left)

    def _choose_padded_network(
        self, networks: Sequence[SharedBottomMLP], containing: Sequence[PaddedMLP], *, can_compile: bool
    ) -> PaddedMLP | None:
        """Without time to compile, returns a network that has a program, or on a CPU None for a plain graph."""
        if not can_compile:
            in_use = [stack.function.network for stack in self.stacks.values()]
            padded = next((padded for padded in containing if padded in in_use), None)
            if padded or not self.fold_cache.is_on_gpu:
                return padded
        return self._planner.assign(networks)

    def _get_stack(self, network: PaddedMLP, setup: FoldSetup, seconds_left: float) -> VectorizedTrainer:
        configs = [setup.job.trial_config, *self._sampled_configs]
        static_config = StaticConfig(
            update_rule=get_update_rule(configs[0]),
            has_weight_decay=True,
            has_dropout=any(config.dropout for config in configs),
            has_loss_balance=True,
            uses_xla=True,
            has_dynamic_widths=False,
            has_user_code=False,
            is_on_gpu=self.fold_cache.is_on_gpu,
        )
        key = (network, static_config, _get_data_key(setup))
        if key not in self.stacks:
            self.stacks[key] = self._make_stack(network, static_config, setup, seconds_left)
        return self.stacks[key]

    def _make_stack(
        self, network: PaddedMLP, static_config: StaticConfig, setup: FoldSetup, seconds_left: float
    ) -> VectorizedTrainer:
        configs, fold_count = [setup.job.trial_config, *self._sampled_configs], self.fold_cache.fold_count
        # Trials with another update rule or batch size need another program.
        program_keys = [(get_update_rule(config), config.batch_size) for config in configs]
        fraction = self._planner.fractions[network] * program_keys.count(program_keys[0]) / len(configs)
        step_flops = count_step_flops(network.multiplication_count, setup.sampler.batch_size)
        member_step_seconds = step_flops / measure_flops_per_second()
        slot_count = choose_slot_count(
            member_step_seconds=member_step_seconds,
            step_count=max(config.epochs for config in configs) * setup.sampler.steps_per_epoch,
            fold_count=fold_count,
            job_count=_SLOT_FRACTION * self._stack_size * fraction,
            seconds_left=seconds_left,
        )
        search_table_count = fold_count * len({config.numeric_encoding for config in configs})
        table_bytes = 4 * network.features.dense * setup.tensors.targets.shape[0]
        layout = self._make_layout(network, has_loss_balance=True)
        return VectorizedTrainer(
            TrainFunction(network, layout, self._losses, static_config),
            layout,
            self.stats,
            step_seconds=STEP_OVERHEAD_SECONDS + slot_count * member_step_seconds,
            slot_count=slot_count,
            table_count=min(slot_count, max(search_table_count, _MAX_STACKED_TABLE_BYTES // table_bytes)),
        )


def _get_data_key(setup: FoldSetup) -> Hashable:
    """The batch size and the shapes of the tensors, apart from the features' widths."""
    tensors = setup.tensors
    shapes = tuple(tuple(tensor.shape) for tensor in tf.nest.flatten(tensors._replace(features={})))
    return setup.sampler.batch_size, tuple(tensors.features), shapes
