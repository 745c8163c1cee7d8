import re
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from paretune.config.constraint import Constraint
from paretune.config.distributions import BUILT_IN_TYPES, Choices, Range
from paretune.config.loading import load_config, parse_config, to_document, to_yaml
from paretune.config.overrides import override_options
from paretune.config.schema import Config, DataConfig, HeadConfig, SearchConfig
from paretune.config.search_space import SearchSpace
from paretune.config.trial_config import TrainingConfig

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs/space.md").read_text(encoding="utf-8")
NETWORK = "trunk_width: 8, trunk_depth: 1, branch_width: 4, activation: relu"

names = st.sampled_from(["007", "no", "null", "~", "1e-3", "a: b", " x", "a/b", "<<", "面积", "a\x85b"])
names |= st.text(min_size=1, max_size=6)


def sample_subset(**optional):
    return st.fixed_dictionaries({}, optional=optional)


def entries(values):
    ranges = st.tuples(values, values, st.booleans()).map(
        lambda drawn: {"min": min(drawn[:2]), "max": max(drawn[:2]), "log": drawn[2]}
    )
    return values | st.lists(values, min_size=1, max_size=3) | ranges


heads = sample_subset(
    kind=st.sampled_from(["regression", "binary"]),
    positive=names,
    class_weights=st.just("balanced") | st.dictionaries(names, st.floats(0, 9), max_size=2),
    loss_weights=entries(st.floats(0.01, 100)),
)
documents = st.fixed_dictionaries(
    {
        "data": sample_subset(
            path=names, test=st.floats(0, 0.9), group=names, columns=st.lists(names, max_size=2)
        ),
        "heads": st.dictionaries(names, heads, min_size=1, max_size=3),
        "inputs": st.dictionaries(names, st.sampled_from([None, "text", "ignore"]), max_size=3),
        "model": st.just("own.py:build"),
        "space": sample_subset(
            trunk_width=entries(st.integers(1, 8192)),
            learning_rate=entries(st.floats(1e-9, 10)),
            own=entries(st.integers(1, 9)) | entries(st.floats(1e-9, 1e20)) | st.booleans() | names,
        ),
        "search": sample_subset(time=st.sampled_from(["90s", "1h30m", 0.5]), finals=st.booleans()),
    },
    optional={
        "baseline": sample_subset(trunk=st.lists(st.integers(1, 99), max_size=2), epochs=st.integers(1, 9))
    },
)


@settings(derandomize=True, deadline=None, database=None, max_examples=80)
@given(documents)
def test_a_space_file_survives_the_round_trip(document):
    config = parse_config(document)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "space.yaml")
        path.write_text(to_yaml(to_document(config)), encoding="utf-8")
        assert load_config(path) == config


@pytest.mark.parametrize("text", re.findall(r"```yaml\n(.*?)```", MANUAL, re.S), ids=lambda text: text[:30])
def test_the_manuals_examples_are_valid(load_text, text):
    load_text(text)


def test_the_manual_names_every_key():
    manual = "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/*.md"))
    sections = (Choices, Config, DataConfig, HeadConfig, SearchConfig, Range, TrainingConfig)
    keys = {*BUILT_IN_TYPES, *(key for section in sections for key in section.model_fields)}
    assert {key for key in keys if f"`{key}`" not in manual} == set()


def test_scalars_mean_what_they_say(load_text):
    config = load_text(
        "data: t.csv\nheads: {007: {positive: no}, on: }\nspace: {learning_rate: 1e-3}\nsearch: {time: 1h30m}"
    )
    assert (list(config.heads), config.heads["007"].positive) == (["007", "on"], "no")
    assert (config.space["learning_rate"], config.search.time) == (0.001, 5400)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_from_windows(load_text, encoding):
    assert list(load_text("data: t.csv\r\nheads: [Größe]\r\n".encode(encoding)).heads) == ["Größe"]


def test_a_merge_key_shares_options(load_text):
    config = load_text("data: t.csv\nheads:\n  a: &a {loss: mse, objective: r2}\n  b: {<<: *a, loss: mae}")
    assert (config.heads["b"].loss, config.heads["b"].objective) == ("mae", "r2")


def test_a_list_of_inputs_leaves_the_other_columns_out(load_text):
    assert load_text("data: t.csv\nheads: y\ninputs: [a]").other_columns == "ignore"
    assert load_text("data: t.csv\nheads: y\ninputs: {a: text}").other_columns == "infer"


def test_a_budget_option_replaces_both_of_the_files():
    document = override_options({"data": "t.csv", "heads": "y", "search": {"trials": 5}}, {"time": "2m"})
    assert (parse_config(document).search.trials, parse_config(document).search.time) == (None, 120)


def test_heads_draw_their_own_branches_and_weights(load_text):
    space = SearchSpace(
        load_text(
            "data: t.csv\nheads: {a: {activation: tanh, loss_weights: 3}, b: }\n"
            f"space: {{{NETWORK}, branch_depth: {{min: 0, max: 2}}, loss_weights: 1}}"
        )
    )
    points = list(space.iterate_grid())
    assert (list(space.searched), len(points)) == (["branch_depth/a", "branch_depth/b"], 9)
    trial_config = space.to_trial_config(points[-1])
    assert [branch[0].activation for branch in trial_config.branches] == ["tanh", "relu"]
    assert trial_config.loss_weights == (0.75, 0.25)


@pytest.mark.parametrize(
    ("text", "value", "is_met"),
    [("a.b/c.mae<=0.3", 0.3, True), ("a.b/c.mae < .3", 0.3, False), ("a.b/c.mae>=1e-1", 0.05, False)],
)
def test_limits(text, value, is_met):
    assert (Constraint.parse(text).get_violation({"a.b/c/mae": value}) <= 0) == is_met
