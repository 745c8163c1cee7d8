"""The registry of head kinds. All behavior that depends on a head's kind is a method of its class."""

from paretune.config.columns import HeadColumn
from paretune.data.heads.base import Head, Scaling
from paretune.data.heads.classification import Binary, Multiclass, Multilabel, find_label, get_binary_labels
from paretune.data.heads.regression import Regression, Score

__all__ = ["HEAD_KINDS", "Head", "Scaling", "find_label", "get_binary_labels", "make_head"]

HEAD_KINDS: dict[str, type[Head]] = {
    "regression": Regression,
    "score": Score,
    "binary": Binary,
    "multiclass": Multiclass,
    "multilabel": Multilabel,
}


def make_head(column: HeadColumn) -> Head:
    return HEAD_KINDS[column.kind](column)
