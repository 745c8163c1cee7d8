"""Conditions, steps and lists of layer widths."""

import numpy as np
import pytest

from paretune.config.loading import parse_config, to_document
from paretune.config.search_space import SearchSpace
from paretune.errors import InputError

SCRIPT = "train: script.py:train\nobjectives: {loss: minimize}\n"
TABLE = "data: t.csv\nheads: [a, b]\n"
CONDITIONAL = """space:
  nesterov: {choices: [true, false], when: {momentum: [0.7, 0.9]}}
  momentum: {min: 0.5, max: 0.99, step: 0.2, when: {optimizer: sgd}}
  optimizer: [lion, sgd]
"""


def test_grid_omits_inactive_entries(load_text):
    assert list(SearchSpace(load_text(SCRIPT + CONDITIONAL)).iterate_grid()) == [
        {"optimizer": "lion"},
        {"optimizer": "sgd", "momentum": 0.5},
        *({"optimizer": "sgd", "momentum": m, "nesterov": n} for m in (0.7, 0.9) for n in (True, False)),
    ]


def test_random_draws_lie_on_the_grid(load_text):
    space, rng = SearchSpace(load_text(SCRIPT + CONDITIONAL)), np.random.default_rng(0)
    draws = {frozenset(space.sample(rng).items()) for _ in range(200)}
    assert draws == {frozenset(params.items()) for params in space.iterate_grid()}


@pytest.mark.parametrize("text", [SCRIPT + CONDITIONAL, TABLE + "space: {trunk: [[8, 4], []], branches: []}"])
def test_new_entries_survive_the_round_trip(load_text, text):
    config = load_text(text)
    assert parse_config(to_document(config)) == config


def test_layer_lists_become_layers(load_text):
    space = SearchSpace(load_text(TABLE + "space: {trunk: [[8, 4], []], branches: [3, 2], activation: tanh}"))
    deep, empty = map(space.to_trial_config, space.iterate_grid())
    assert [(layer.width, layer.activation) for layer in deep.trunk] == [(8, "tanh"), (4, "tanh")]
    assert empty.trunk == ()
    assert [[layer.width for layer in branch] for branch in empty.branches] == [[3, 2], [3, 2]]


def test_custom_key_receives_a_list(load_text):
    space = SearchSpace(load_text(SCRIPT + "space: {layers: [[64, 32], [8]]}\nbaseline: {layers: [5]}"))
    assert [space.to_trial_config(params).build_arguments for params in space.iterate_grid()] == [
        {"layers": [64, 32]},
        {"layers": [8]},
    ]
    assert space.get_baseline()[1].build_arguments == {"layers": [5]}


def test_adam_and_adamw_are_one_configuration(load_text):
    space = SearchSpace(load_text(TABLE + "space: {optimizer: [adam, adamw, sgd]}"))
    assert len({space.to_trial_config(params).identity for params in space.iterate_grid()}) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SCRIPT + "space: {a: {choices: [1], when: {bb: 1}}, b: [1]}", "Did you mean 'b'"),
        (SCRIPT + "space: {a: {choices: [1], when: {b: 3}}, b: [1, 2]}", "b never takes the value 3"),
        (SCRIPT + "space: {a: {choices: [1], when: {b: 1}}, b: {min: 0.5, max: 2}}", "must be discrete"),
        (SCRIPT + "space: {a: {choices: [1], when: {b: 1}}, b: {choices: [1], when: {a: 1}}}", "cycle"),
        (SCRIPT + "space: {a: {min: 1, max: 9, step: 2, log: true}}", "only one of step and log"),
        (SCRIPT + "heads: [y]", "does not go with `train`"),
        ("train: script.py:train", "objectives: this key is required"),
        (TABLE + "space: {trunk_width: {min: 1, max: 9, step: 0.5}}", "trunk_width.*integer"),
        (TABLE + "space: {trunk_width: [[8, 4]]}", "go under `trunk`"),
        (TABLE + "space: {trunk: [[8]], trunk_depth: 2}", "only one of trunk and trunk_depth"),
        (TABLE + "search: {patience: 5}", "'patience' was renamed to 'worker_timeout'"),
        (TABLE + "search: {trials_per_gpu: 2}", "renamed to 'workers_per_gpu'"),
    ],
)
def test_invalid_entry_names_its_cause(load_text, text, message):
    with pytest.raises(InputError, match=message):
        load_text(text)
