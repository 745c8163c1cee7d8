"""Keeps each fold's fitted preprocessing, tensors and batch order for all the trials of a worker."""

import math
from collections.abc import Hashable
from weakref import WeakKeyDictionary

import tensorflow as tf
from cachetools import LRUCache

from paretune.config.trial_config import TrainingConfig
from paretune.data.dataset import Split
from paretune.features.augmentation import SoftTargets, StudentFoldData
from paretune.features.fold_data import FoldData
from paretune.training.jobs import FoldJob, WorkerContext
from paretune.training.tensors import BatchSampler, DataTensors, upload_fold

_MAX_CPU_BYTES = 2**29
_MAX_GPU_BYTES = 2**32
_MAX_SHARED_SAMPLERS = 16
_MAX_SHARED_BATCH_ROWS = 2**20
_DENSE_CHUNK_ROWS = 1024  # validation rows in one forward pass
_OTHER_CHUNK_ROWS = 256


class FoldCache:
    def __init__(self, context: WorkerContext) -> None:
        self._dataset, self._config = context.dataset, context.config
        self.is_on_gpu = bool(tf.config.list_logical_devices("GPU"))
        self.upload_count = 0
        # A table of another length needs its own programs, which a stack takes too long to compile.
        is_stacked = self.is_on_gpu or (self._config.search.stack or 1) > 1
        self._compacts_search_folds = self._dataset.search_row_count is not None and not is_stacked
        self.fold_count = len(self._dataset.get_splits("search"))
        splits = [*self._dataset.get_splits("search"), *self._dataset.get_splits("finals")]
        self.min_training_row_count = min(len(self._dataset.get_training_rows(split)) for split in splits)
        self._max_validation_row_count = max(
            len(self._dataset.get_validation_rows(split)) for split in splits
        )
        max_bytes = _MAX_GPU_BYTES if self.is_on_gpu else _MAX_CPU_BYTES
        # However large the table is, all folds of one trial fit.
        self._folds: LRUCache[Hashable, FoldData] = LRUCache(
            max_bytes, lambda fold_data: min(self._estimate_bytes(fold_data), max_bytes // self.fold_count)
        )
        self._tensors: WeakKeyDictionary[FoldData, DataTensors] = WeakKeyDictionary()
        self._samplers: LRUCache[Hashable, BatchSampler] = LRUCache(_MAX_SHARED_SAMPLERS)

    def get_fold_data(
        self, split: Split, config: TrainingConfig, soft_targets: SoftTargets | None = None
    ) -> FoldData:
        key = (
            split,
            config.numeric_encoding,
            config.text_encoder,
            config.vocabulary,
            soft_targets and soft_targets.digest,
        )
        if key not in self._folds:
            arguments = (self._dataset, self._config, split, config)
            if soft_targets:
                self._folds[key] = StudentFoldData(*arguments, soft_targets)
            elif split.stage == "search" and self._compacts_search_folds:
                self._folds[key] = FoldData(*arguments, self._dataset.get_training_rows(split))
            else:
                self._folds[key] = FoldData(*arguments)
        return self._folds[key]

    def clear(self) -> None:
        self._folds.clear()

    def get_tensors(self, fold_data: FoldData) -> DataTensors:
        if fold_data not in self._tensors:
            chunk_shape = self._get_chunk_shape(fold_data)
            self._tensors[fold_data] = upload_fold(fold_data, chunk_shape, is_on_gpu=self.is_on_gpu)
            self.upload_count += 1
        return self._tensors[fold_data]

    def get_sampler(self, job: FoldJob, fold_data: FoldData) -> BatchSampler:
        """The trials of a search share their seeds, so on a small table they also share their batches."""
        rows = fold_data.training_rows
        if job.soft_targets:
            return BatchSampler(rows, job.trial_config.batch_size, job.seed)
        batch_size = min(job.trial_config.batch_size, self.min_training_row_count, len(rows))
        if len(rows) * job.epochs > _MAX_SHARED_BATCH_ROWS:
            return BatchSampler(rows, batch_size, job.seed)
        key = (job.split, batch_size, job.seed)
        if key not in self._samplers:
            self._samplers[key] = BatchSampler(rows, batch_size, job.seed, is_shared=True)
        return self._samplers[key]

    def _get_chunk_shape(self, fold_data: FoldData) -> tuple[int, int]:
        """Folds are padded to the same shape, so that they share a program."""
        shapes, row_count = fold_data.preprocessor.shapes, len(fold_data.validation_rows)
        if not row_count or 2 * row_count > self._max_validation_row_count:
            row_count = max(row_count, self._max_validation_row_count)
        is_dense = not (shapes.tokens or shapes.arrays or self._config.model)
        chunk_count = -(-row_count // (_DENSE_CHUNK_ROWS if is_dense else _OTHER_CHUNK_ROWS))
        return chunk_count, -(-row_count // chunk_count)

    def _estimate_bytes(self, fold_data: FoldData) -> int:
        shapes = fold_data.preprocessor.shapes
        column_count = shapes.dense + 2 * len(self._dataset.heads)
        column_count += sum(2 * tokens.length for tokens in shapes.tokens)
        column_count += sum(math.prod(shape) for _, shape in shapes.arrays)
        return 4 * column_count * (len(fold_data.training_rows) + len(fold_data.validation_rows))
