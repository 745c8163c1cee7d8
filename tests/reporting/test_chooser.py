"""The chooser in Chromium, against `choose_model`."""

import random
import shlex

import pytest
from reporting.synthetic import ALL_KINDS, make_run

from paretune.errors import InputError
from paretune.selection.preference import choose_model

# Sets the controls as a user would, and returns the chosen entry's name, the command and the text.
SET_CONTROLS = """({ priorities = [], constraints = [], percent = "" }) => {
  const setValue = (control, value) => {
    control.value = value;
    control.dispatchEvent(new Event("input", { bubbles: true }));
  };
  document.getElementById("reset").click();
  priorities.forEach((value, index) => setValue(document.querySelectorAll("#priorities input")[index], value));
  for (const values of constraints) {
    document.getElementById("add-constraint").click();
    values.forEach((value, index) => setValue(document.querySelector(".constraint:last-child").children[index], value));
  }
  setValue(document.getElementById("smallest-within"), percent);
  const choice = document.getElementById("choice");
  return [choice.dataset.name, choice.querySelector("code")?.textContent, choice.textContent];
}"""


@pytest.fixture(scope="module")
def page(open_report, default_run):
    return open_report(default_run)


def get_metrics(page):
    return page.evaluate("JSON.parse(document.getElementById('payload').textContent).metrics")


def make_random_controls(rng, run, metrics, slider_count):
    priorities = [rng.choice([0.5, 1, 2.5, 5]), *rng.choices([0, 0, 1, 3], k=slider_count - 1)]
    rng.shuffle(priorities)
    indexes = [index for index, metric in enumerate(metrics) if metric["constraint_name"]]
    # A bound that is some model's own score also tests equality.
    constraints = [
        [index, rng.choice(["<=", ">="]), rng.choice(run.cards).values[metrics[index]["key"]]]
        for index in rng.sample(indexes, rng.randrange(3))
    ]
    return {
        "priorities": rng.choice([priorities, priorities, [], [2] * len(run.info.heads)]),
        "constraints": constraints,
        "percent": rng.choice(["", "", 0, 3, 12.5, 40]),
    }


def assert_agrees_with_export(page, run):
    rng, metrics, slider_count = (
        random.Random(0),
        get_metrics(page),
        page.locator("#priorities input").count(),
    )
    cases = [make_random_controls(rng, run, metrics, slider_count) for _ in range(200)]
    results = page.evaluate(f"cases => cases.map({SET_CONTROLS})", cases)
    criteria = [*(head.name for head in run.info.heads), "parameters", "latency_ms"]
    for case, (name, command, text) in zip(cases, results, strict=True):
        require = [
            f"{metrics[i]['constraint_name']}{operator}{bound}" for i, operator, bound in case["constraints"]
        ]
        if "No exported model meets" in text:
            with pytest.raises(InputError, match="meets"):
                choose_model(run.cards, run.info.objectives, [], require)
            continue
        prefer = [f"{criterion}={p}" for criterion, p in zip(criteria, case["priorities"], strict=False)]
        fraction = None if case["percent"] == "" else case["percent"] / 100
        assert (
            choose_model(run.cards, run.info.objectives, prefer, require, smallest_within=fraction).name
            == name
        )
        arguments = shlex.split(command)
        assert arguments[:5] == ["paretune", "export", str(run.directory), "--out", "model"]
        options = list(zip(arguments[5::2], arguments[6::2], strict=True))
        prefer, require, percents = (
            [value for option, value in options if option == flag]
            for flag in ("--prefer", "--require", "--smallest-within")
        )
        assert percents == ([] if fraction is None else [f"{case['percent']}%"])
        assert (
            choose_model(run.cards, run.info.objectives, prefer, require, smallest_within=fraction).name
            == name
        )
    assert len({name for name, _, _ in results}) > 3


def test_chooser_agrees_with_export(page, default_run):
    assert_agrees_with_export(page, default_run)


def test_chooser_agrees_with_export_on_special_characters_and_costs(open_report, tmp_path):
    heads = {"<b>it's</b> $x$": "regression", "a.b/c=2 %{x}": "binary", "-é {{ 7 }}": "multilabel"}
    search = {"costs": ["parameters", "latency_ms"], "finals": False}
    run = make_run(tmp_path / "Ann's $run", heads, search=search)
    assert_agrees_with_export(open_report(run), run)


def test_scaled_priorities_choose_the_recommended_model(open_report, tmp_path):
    run = make_run(tmp_path)
    run.cards[-1].recommended, run.cards[0].recommended = False, True
    page = open_report(run)
    assert "the ensemble has" in page.inner_text("#summary")
    for priority in (1, 2):
        assert page.evaluate(SET_CONTROLS, {"priorities": [priority] * 2})[0] == run.cards[0].name


def test_priority_selects_the_chosen_model(page, default_run):
    page.evaluate(SET_CONTROLS, {"priorities": [0, 1]})
    best = min(default_run.cards, key=lambda card: card.validation["cooling/mae"])
    page.wait_for_selector(f"#models tr[data-name='{best.name}'] :checked")
    assert page.inner_text("#choice code").endswith("--out model --prefer cooling=1")


def test_every_hinted_bound_admits_a_model(page):
    for index, metric in enumerate(get_metrics(page)):
        for operator in ("<=", ">=") if metric["constraint_name"] else ():
            page.evaluate(SET_CONTROLS, {"constraints": [[index, operator]]})
            for bound in page.inner_text(".constraint:last-child small").split(" to "):
                _, command, _ = page.evaluate(SET_CONTROLS, {"constraints": [[index, operator, bound]]})
                assert "--require" in command


def test_trial_off_the_front_is_offered_if_only_it_meets_the_limits(page, default_run):
    bound = min(card.parameters for card in default_run.cards) - 1
    name, command, text = page.evaluate(SET_CONTROLS, {"constraints": [[2, "<=", bound]]})
    assert f"with Size: {bound + 1}." in text
    assert command.endswith(f"--trial {name}")
    assert default_run.records[int(name)].parameters <= bound


def test_result_names_the_prioritised_head_among_many(open_report, tmp_path):
    page = open_report(make_run(tmp_path, ALL_KINDS | {"fifth": "regression"}, 25, search={"front_size": 3}))
    page.evaluate(SET_CONTROLS, {"priorities": [1, 1, 1, 1, 5]})
    assert page.inner_text("#choice .hint").startswith("fifth MAE")
