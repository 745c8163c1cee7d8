"""A worker's part of distillation: the teacher's labels, and the losses of a student."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from paretune.data.dataset import Dataset
from paretune.data.heads import Head, Scaling
from paretune.data.heads.classification import Multiclass
from paretune.data.ops import NUMPY, Ops, Tensor
from paretune.features.augmentation import SoftTargets, augment_rows
from paretune.features.preprocessing import Preprocessing
from paretune.networks.base import ForwardContext
from paretune.networks.losses import Losses
from paretune.training.jobs import LabelingJob
from paretune.training.keras_model import NetworkFactory, restore_preprocessings

_CHUNK_ROWS = 2048


class _SoftMulticlass(Multiclass):
    """Its targets are probabilities, not class indexes."""

    @property
    def target_width(self) -> int:
        return self.units

    def compute_losses(
        self, ops: Ops, outputs: Tensor, targets: Tensor, scaling: Scaling
    ) -> tuple[Tensor, Tensor]:
        loss = -ops.sum(targets * ops.log_softmax(outputs), axis=-1, keepdims=True)
        if self.monitored_metric == "log_loss":
            return loss, loss
        is_misclassified = ops.not_equal(ops.argmax(outputs, axis=-1), ops.argmax(targets, axis=-1))
        return loss, ops.cast(is_misclassified, "float32")[..., None]


def make_student_losses(heads: Sequence[Head]) -> Losses:
    """A custom loss does not apply: the teacher has minimised it, and the student reproduces the teacher."""
    return Losses([_SoftMulticlass(head.column) if head.is_exclusive else head for head in heads], {})


def label_rows(dataset: Dataset, make_network: NetworkFactory, job: LabelingJob) -> SoftTargets:
    """Returns the mean `y_score` of the job's networks on the augmented rows of its split."""
    repeats = Counter(id(weights) for _, weights in job.networks)
    distinct_networks = list(
        {id(weights): (fold_job, weights) for fold_job, weights in job.networks}.values()
    )
    preprocessings = restore_preprocessings(dataset, distinct_networks)
    teachers = []
    for (fold_job, weights), preprocessing in zip(distinct_networks, preprocessings, strict=True):
        network = make_network(fold_job.trial_config, preprocessing.preprocessor.shapes, fold_job.seed)
        packed = network.pack_weights(weights)
        tensors = {name: tf.constant(packed[name]) for name in network.packed_shapes}
        teachers.append((network, tensors, preprocessing, repeats[id(weights)] / len(job.networks)))

    _, inputs = augment_rows(dataset, job.split, job.row_count)
    by_head = {
        head.name: np.zeros((job.row_count, head.units), head.column.float_type) for head in dataset.heads
    }
    for start in range(0, job.row_count, _CHUNK_ROWS):
        rows = slice(start, start + _CHUNK_ROWS)
        chunk = {name: values[rows] for name, values in inputs.items()}
        features = {preprocessing: _transform(preprocessing, chunk) for preprocessing in set(preprocessings)}
        for network, tensors, preprocessing, fraction in teachers:
            outputs = network.forward(tensors, [], features[preprocessing], ForwardContext())[0].numpy()
            blocks = np.split(outputs, np.cumsum([head.units for head in dataset.heads])[:-1], axis=1)
            for head, block, scaling in zip(dataset.heads, blocks, preprocessing.scalings, strict=True):
                by_head[head.name][rows] += fraction * head.decode_outputs(NUMPY, block, scaling)
    return SoftTargets(by_head)


def _transform(preprocessing: Preprocessing, inputs: dict[str, np.ndarray]) -> dict[str, tf.Tensor]:
    features = preprocessing.preprocessor.transform(inputs, len(next(iter(inputs.values()))))
    return {name: tf.constant(values) for name, values in features.items()}
