import subprocess
import sys

import pytest

from paretune.config.constraint import Constraint
from paretune.config.loading import to_yaml
from paretune.config.overrides import override_options
from paretune.errors import InputError
from paretune.io.limits import LIMITS

START = "data: t.csv\nheads: [y]\n"


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        (START + "serach: {}", ["'serach'", "Did you mean 'search'?"]),
        (START + "search: {trails: 3}", ["search", "'trails'", "Did you mean 'trials'?"]),
        (START + "search: {trials: 0}", ["search.trials", "'0'", "greater than 0"]),
        (START + "search: {trials: many}", ["search.trials", "'many'", "integer"]),
        (START + "search: {sampler: nsga}", ["search.sampler", "'nsga'", "'tpe'", "Did you mean 'nsga"]),
        (START + "search: {time: soon}", ["search.time", "'soon'", "90s"]),
        (START + "search: {limits: [y.mae=3]}", ["search.limits", "'y.mae=3'", "<="]),
        (START + "search: {costs: [params]}", ["search.costs", "'params'", "Did you mean 'parameters'?"]),
        (START + "space: {learning_rat: 1}", ["space", "'learning_rat'", "Did you mean 'learning_rate'?"]),
        (START + "space: {activation: [relu, tahn]}", ["space.activation", "'tahn'", "Did you mean 'tanh'?"]),
        (START + "space: {dropout: 1.5}", ["space.dropout", "1.5", "less than 1"]),
        (START + "space: {dropout: []}", ["space.dropout", "at least one"]),
        (START + "space: {dropout: }", ["space.dropout", "a number or a string"]),
        (START + "space: {learning_rate: nan}", ["space.learning_rate", "nan", "finite"]),
        (START + "space: {trunk_width: 100000}", ["space.trunk_width", "100000", "8192"]),
        (START + "space: {trunk_width: {min: 9, max: 3}}", ["space.trunk_width", "9", "above max"]),
        (START + "space: {trunk_width: {min: 9}}", ["space.trunk_width.max", "required"]),
        (START + "space: {epochs: {min: 1, maxx: 3}}", ["space.epochs", "Did you mean 'max'?"]),
        (START + "space: {dropout: {min: 0, max: .5, log: true}}", ["space.dropout", "above 0"]),
        (START + "space: {activation: {min: relu, max: tanh}}", ["space.activation", "needs numbers"]),
        (START + "inputs: {x: categorical}", ["inputs.x", "'categorical'", "Did you mean 'category'?"]),
        (START + "baseline: {trunk: [0]}", ["baseline.trunk.0.width", "'0'", "1"]),
        (START + "baseline: {branches: {yy: [4]}}", ["baseline", "'yy'", "Did you mean 'y'?"]),
        (START + "baseline: {epoch: 4}", ["baseline", "'epoch'", "Did you mean 'epochs'?"]),
        (START + "model: build", ["model", "'build'", "file.py:function"]),
        (START + "heads: [z]", ["'heads' is given twice", "line 3"]),
        (START + "space: [1", ["not valid YAML", "line 3"]),
        ("data: t.csv", ["heads", "required"]),
        ("data: t.csv\nheads: {y: regresion}", ["heads.y.kind", "'regresion'", "Did you mean 'regression'?"]),
        ("data: t.csv\nheads: {y: {objective: rsme}}", ["heads.y", "objective", "Did you mean 'rmse'?"]),
        ("data: t.csv\nheads: {y: {objective: 'f.py:g'}}", ["heads.y", "direction"]),
        ("data: t.csv\nheads: {y: {branch_depth: -1}}", ["heads.y.branch_depth", "-1", "0"]),
        ("data: t.csv\nheads: {y: {class_weights: {a: -1}}}", ["heads.y.class_weights.a", "-1"]),
        ("data: t.csv\nheads: {y: {class_weights: balance}}", ["heads.y.class_weights", "'balanced'"]),
        ("data: t.csv\nheads:\n  - y: binary", ["heads", "without a dash"]),
        ("data: {path: t.csv, test: 20}\nheads: y", ["data.test", "'20'", "less than 1"]),
        ("data: {path: t.csv, folds: 3, validation: .2}\nheads: y", ["data", "validation and folds"]),
        ("data: {path: t.csv, folds: 3, split: order}\nheads: y", ["data", "later rows"]),
        ("", ["'data' and 'heads'"]),
    ],
)
def test_an_error_names_the_key_the_value_the_rule_and_the_nearest_spelling(load_text, text, parts):
    with pytest.raises(InputError) as caught:
        load_text(text)
    assert "\n" not in str(caught.value)
    assert [part for part in parts if part not in str(caught.value)] == [], caught.value


def test_each_fault_gets_its_line(load_text):
    with pytest.raises(InputError) as caught:
        load_text(START + "search: {trials: 0, seed: -1}")
    assert len(str(caught.value).splitlines()) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#" * (2**25 + 1), "32 MiB"),
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)), "aliases"),
        ("a: &a [*a]", "aliases"),
        ("a: " + "[" * 1000, "not valid YAML"),
        (f"data: t.csv\nheads: {list(range(251))}", "250"),
    ],
    ids=["size", "aliases", "cycle", "depth", "heads"],
)
def test_limits_of_the_file(load_text, text, message):
    with pytest.raises(InputError, match=message):
        load_text(text)


def test_space_file_of_the_widest_table_loads(load_text):
    names = [f"{index:_>60}" for index in range(LIMITS["columns"] - 1)]
    data = {"missing": {name: ["-9", "-99"] for name in names}, "units": dict.fromkeys(names, "kg")}
    document = {"data": data | {"path": "t.csv"}, "heads": ["y"], "inputs": dict.fromkeys(names, "number")}
    assert list(load_text(to_yaml(document)).inputs) == names


def test_an_unknown_option_or_limit_gets_the_nearest_name():
    with pytest.raises(InputError, match="Did you mean 'trials'"):
        override_options({}, {"trails": 3})
    with pytest.raises(InputError, match=r"Did you mean 'Y1\.mae'"):
        Constraint.parse("Y1.mea<=3", ["Y1/mae", "parameters"])


def test_a_wrong_file_is_refused_before_any_heavy_import(tmp_path):
    (tmp_path / "space.yaml").write_text(START + "serach: {}")
    command = [sys.executable, "-X", "importtime", "-m", "paretune", "run", "space.yaml"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 2 and "Did you mean 'search'?" in done.stderr
    assert not imported & {"ray", "tensorflow", "pandas", "optuna", "pyarrow"}
