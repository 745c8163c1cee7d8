import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from paretune.pareto.front import compute_hypervolume, get_pareto_ranks, select_diverse_front, sort_by_rank
from paretune.pareto.objective import Objective, get_head_priorities, get_relative_errors
from paretune.selection.ensemble import select_greedily

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)


def errors(points=25, objectives=5, values=(0, 0.1, 0.25, 0.5, 0.7, 0.9, 1, 1.5, np.inf)):
    """Few values, so that ties and repeats are common."""
    shapes = st.tuples(st.integers(1, points), st.integers(1, objectives))
    return arrays(float, shapes, elements=st.sampled_from(values), fill=st.nothing())


def dominates(a, b):
    return (a <= b).all() and (a < b).any()


def compute_volume_by_inclusion_exclusion(points):
    subsets = (s for size in range(len(points)) for s in itertools.combinations(points, size + 1))
    return sum((-1) ** (len(s) + 1) * (1 - np.max(s, axis=0)).clip(0).prod() for s in subsets)


@seeded
@given(errors())
def test_a_rank_is_one_more_than_that_of_the_worst_dominator(points):
    ranks = get_pareto_ranks(points)
    for point, rank in zip(points, ranks, strict=True):
        above = [r for other, r in zip(points, ranks, strict=True) if dominates(other, point)]
        assert rank == max(above, default=-1) + 1


@seeded
@given(errors())
def test_no_point_is_ranked_before_one_that_dominates_it(points):
    ordered = points[sort_by_rank(points, np.ones(points.shape[1]))]
    assert not any(dominates(later, earlier) for earlier, later in itertools.combinations(ordered, 2))


@seeded
@given(errors(), st.integers(1, 30))
def test_the_bounded_front_keeps_each_heads_best(points, size):
    selected = select_diverse_front(points, np.ones(points.shape[1]), size)
    front = np.flatnonzero(get_pareto_ranks(points) == 0)
    assert len(set(selected)) == len(selected) and set(selected) <= set(front)
    assert min(size, len(front)) <= len(selected) <= max(size, points.shape[1] + 1)
    np.testing.assert_array_equal(points[selected].min(axis=0), points.min(axis=0))


def test_the_compromise_leads_and_the_rest_is_spread():
    first = np.array([0.1, 0.11, 0.12, 0.3, 0.6, 0.9])
    points = np.column_stack([first, [0.9, 0.89, 0.88, 0.2, 0.19, 0.18]])
    assert select_diverse_front(points, np.ones(2), 4) == [3, 0, 5, 4]
    assert select_diverse_front(points[:0], np.ones(2), 4) == []


@seeded
@given(errors(points=7))
def test_hypervolume_is_exact_for_few_objectives(points):
    assert compute_hypervolume(points) == pytest.approx(
        compute_volume_by_inclusion_exclusion(points), abs=1e-12
    )


@seeded
@given(errors())
def test_hypervolume_depends_on_the_front_alone_and_grows_with_it(points):
    total = compute_hypervolume(points)
    assert 0 <= compute_hypervolume(points[1:]) <= total + 1e-12 <= 1 + 1e-11
    assert compute_hypervolume(points[get_pareto_ranks(points) == 0][::-1, ::-1]) == pytest.approx(total)


@pytest.mark.parametrize("objectives", [6, 16, 40])
def test_hypervolume_is_close_for_many_objectives(objectives):
    points = np.random.default_rng(0).uniform(0.1, 0.6, (6, objectives))
    assert compute_hypervolume(points) == compute_hypervolume(points)
    assert compute_hypervolume(points) == pytest.approx(
        compute_volume_by_inclusion_exclusion(points), rel=0.15
    )


def test_unlike_objectives_come_on_one_scale():
    objectives = [
        Objective(name="a", key="a/mae", dummy_score=8),
        Objective(name="b", key="b/auc", maximize=True, ideal_score=1, dummy_score=0.5),
        Objective(name="c", key="c/own", maximize=True, ideal_score=None, dummy_score=-3),
        Objective(name="parameters", key="parameters"),
    ]
    scores = [{"a/mae": 2, "b/auc": 0.9, "c/own": -3, "parameters": 70}, {"c/own": 0}]
    expected = [[0.25, 0.2, 1, 70], [np.inf, np.inf, np.exp(-1), np.inf]]
    np.testing.assert_allclose(get_relative_errors(objectives, scores), expected)
    assert get_head_priorities(objectives).tolist() == [1, 1, 1, 0]


def test_an_ensemble_takes_members_that_cancel_each_others_errors():
    residuals = np.array([1.0, -1.1, 1.05])
    selected = select_greedily(3, lambda indexes: abs(residuals[indexes].mean()), size=9, max_repeat_count=2)
    assert selected[:2] == [0, 1] and sorted(selected) == [0, 0, 1, 1, 2, 2]
