"""The rows, networks and time that the recommended model's permutation importance is measured with."""

from functools import reduce

import numpy as np

from paretune.metrics.scoring import Scorer
from paretune.search.budget import IMPORTANCE_FRACTION, Budget
from paretune.selection.candidates import ModelCandidate
from paretune.storage.records import Importance, PermutationImportance
from paretune.training.jobs import ImportanceRequest, ImportanceResult

_MAX_SECONDS_WITHOUT_REEVALUATION = 0.3


def request_importance(
    scorer: Scorer, candidate: ModelCandidate, budget: Budget, *, reevaluates: bool
) -> ImportanceRequest | None:
    """On the test rows or, without any, on validation rows. None if no row is held out."""
    dataset, seconds = scorer.dataset, IMPORTANCE_FRACTION * budget.planned_seconds
    seconds = seconds if reevaluates else min(seconds, _MAX_SECONDS_WITHOUT_REEVALUATION)
    thresholds = candidate.metrics.thresholds or scorer.tune_thresholds(candidate.predictions)
    if len(dataset.test_rows):
        return ImportanceRequest(dataset.test_rows, thresholds, seconds)
    # A refit has trained on the validation rows, so the networks that it replaced are measured.
    networks = candidate.validated_networks or candidate.networks
    rows = reduce(np.intersect1d, (dataset.get_validation_rows(n.fold_job.split) for n in networks))
    validated_networks = (
        () if networks == candidate.networks else tuple((n.fold_job, n.weights) for n in networks)
    )
    return ImportanceRequest(rows, thresholds, seconds, validated_networks) if len(rows) else None


def describe_importance(result: ImportanceResult, scorer: Scorer) -> PermutationImportance:
    by_head = {}
    for head in scorer.dataset.heads:
        pairs = {
            name: by_head[head.name] for name, by_head in result.by_column.items() if head.name in by_head
        }
        by_head[head.name] = {
            name: Importance(importance=value, standard_error=error)
            for name, (value, error) in sorted(pairs.items(), key=lambda item: -item[1][0])
        }
    held_out = "test" if len(scorer.dataset.test_rows) else "validation"
    return PermutationImportance(held_out=held_out, row_count=result.row_count, heads=by_head)
