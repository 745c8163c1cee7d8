import numpy as np
import pytest

from paretune.config.trial_config import TrialConfig
from paretune.search.pruner import ParetoPruner


def make_config(*loss_weights, epochs=1):
    return TrialConfig(branches=(), loss_weights=loss_weights or (0.5, 0.5), epochs=epochs)


def make_pruner(peers, head_count=2):
    pruner = ParetoPruner(np.ones(head_count))
    for errors in peers:
        pruner.record(0, errors, make_config(epochs=2))
    return pruner


@pytest.fixture
def pruner():
    return make_pruner([[0.2, 0.6], [0.3, 0.4], [0.4, 0.3], [0.6, 0.2], [0.7, 0.7]])


@pytest.mark.parametrize("errors", [[0.19, 50], [50, 0.19], [0.25, 0.59]])
def test_non_dominated_trial_continues(pruner, errors):
    assert not pruner.should_prune(0, errors, make_config())


def test_worse_half_is_pruned(pruner):
    assert not pruner.should_prune(0, [0.33, 0.33], make_config())
    assert pruner.should_prune(0, [0.5, 0.5], make_config())


def test_rung_with_few_peers_prunes_nothing(pruner):
    assert not pruner.should_prune(1, [9, 9], make_config())


def test_tie_on_one_head_does_not_prevent_pruning():
    pruner = make_pruner([[0, error] for error in (0.1, 0.2, 0.3, 0.4)])
    assert not pruner.should_prune(0, [0, 0.15], make_config())
    assert pruner.should_prune(0, [0, 0.9], make_config())


def test_sweep_of_loss_weights_is_never_pruned(pruner):
    assert not pruner.should_prune(0, [9, 9], make_config(0.99, 0.01, epochs=2))


def test_trial_of_many_heads_is_judged_by_its_own_loss_weights():
    pruner = make_pruner(0.6 - 0.5 * np.eye(4), head_count=4)
    errors = [0.2, 0.9, 0.9, 0.5]
    assert not pruner.should_prune(0, errors, make_config(0.97, 0.01, 0.01, 0.01))
    assert pruner.should_prune(0, errors, make_config(0.25, 0.25, 0.25, 0.25))
