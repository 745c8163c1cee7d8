"""The plots and tables of synthetic runs, in Chromium."""

import pytest
from reporting.synthetic import ALL_KINDS, SPACE, make_run

from paretune.reporting.metrics import format_score
from paretune.storage.records import PredictionSample

MARKUP = "<b>it's</b> $x$ &amp;"


@pytest.fixture(scope="module")
def page(open_report, default_run):
    return open_report(default_run)


def get_traces(page, selector):
    return {trace["name"]: trace for trace in page.eval_on_selector(selector, "node => node.data")}


def get_effect_plots(page):
    """The first head's hyperparameter plots, by caption."""
    script = "nodes => nodes.map(node => [node.previousSibling.textContent, [...node.data, node.layout]])"
    return dict(page.eval_on_selector_all("#effects .card:first-child .plot", script))


def get_axis_bounds(axis):
    return [10**end if axis["type"] == "log" else end for end in axis["range"]]


def test_first_plot_is_error_against_size(page, default_run):
    ensemble = default_run.cards[-1]
    errors = [ensemble.validation[f"{head}/mae"] / 9 + 0.01 for head in ("heating", "cooling")]
    trace = get_traces(page, "#front-plot")["Ensemble"]
    assert trace["x"] == [ensemble.parameters]
    assert trace["y"] == [pytest.approx((errors[0] * errors[1]) ** 0.5)]


def test_curves_of_an_ensemble_name_their_trial(page, default_run):
    page.click("#models tr[data-name='ensemble']")
    assert f"first network alone (trial {default_run.cards[-1].trials[0]})" in page.inner_text("#diagnostics")


def test_row_selects_its_model_everywhere(page, default_run):
    card = default_run.cards[1]
    page.click(f"#models tr[data-name='{card.name}']")
    assert page.inner_text("#model-title") == f"Selected: Model {card.name}"
    assert page.inner_text("#scores code").endswith(f"--trial {card.name}")
    assert page.locator("#scores thead th").all_inner_texts()[1:4] == ["Search", "Re-evaluation", "Test"]
    assert get_traces(page, "#front-plot")["Selected"]["x"] == [card.parameters]
    layers = [layer for part in (card.networks[0].trunk, *card.networks[0].branches) for layer in part]
    assert page.locator("#diagram .layer strong").all_inner_texts() == [str(layer.width) for layer in layers]
    assert page.locator("#diagnostics .js-plotly-plot").count() == 6


def test_point_selects_its_trial_in_the_table(page):
    trials = get_traces(page, "#front-plot")["Trials (search)"]
    index = trials["x"].index(min(trials["x"]))
    page.locator("#front-plot").scroll_into_view_if_needed()
    box = page.locator("#front-plot .scatterlayer .trace").nth(1).locator(".point").nth(index).bounding_box()
    page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    page.wait_for_selector(f"#models tr[data-name='{trials['customdata'][index]}'] :checked")
    assert "not on the front" in page.inner_text("#model-summary")


def test_predictions_with_a_large_offset_stay_distinct(open_report, tmp_path):
    run = make_run(tmp_path, {"y": "regression"}, 4)
    diagnostics, values = run.load_diagnostics(run.cards[-1]), [1e9 + step for step in range(10)]
    diagnostics.training_pairs = diagnostics.held_out_pairs = {
        "y": PredictionSample(y_true=values, y_pred=values)
    }
    run.load_diagnostics = lambda card: diagnostics
    plot = open_report(run).locator("#diagnostics .plot").last
    x, (low, high) = plot.evaluate("node => [node.data[0].x, node.layout.xaxis.range]")
    assert x == values
    assert high - low < 20


def test_table_sorts_all_trials_across_pages(page, default_run):
    page.select_option("#scope", "all")
    page.click("#models thead button:has-text('cooling')")
    expected = sorted(
        default_run.records, key=lambda trial: trial.validation.get("cooling/mae", float("inf"))
    )
    assert page.get_attribute("#models tbody tr", "data-name") == str(expected[0].number)
    page.click("#next")
    assert page.get_attribute("#models tbody tr", "data-name") == str(expected[100].number)
    page.click("#models tr[data-name='7']")
    assert "It failed" in page.inner_text("#model-summary")
    assert page.locator("#scores code").count() == 0


def test_outlier_does_not_flatten_the_front_plot(page, default_run):
    page.select_option("#y-axis", label="heating RMSE")
    axis = page.eval_on_selector("#front-plot", "node => node.layout.yaxis")
    assert get_axis_bounds(axis)[1] < 20 < 1e5 < default_run.records[13].validation["heating/rmse"]
    assert axis["title"]["text"] == "heating RMSE (target's units)"


def test_hyperparameter_plots_show_every_complete_trial(page, default_run):
    plots = get_effect_plots(page)
    assert next(iter(plots)) == page.inner_text("#effects .bars span") == "learning_rate"
    expected = [str(t.number) for t in default_run.records if t.state == "complete" and not t.is_baseline]
    for points, medians, layout in plots.values():
        low, high = get_axis_bounds(layout["yaxis"])
        assert points["customdata"] == expected
        assert all(low < y < high for y in points["y"] + medians["y"])
        assert points["marker"]["symbol"][expected.index("13")] == "triangle-up"


def test_no_median_is_drawn_through_single_trials(open_report, tmp_path):
    plots = get_effect_plots(open_report(make_run(tmp_path, trial_count=4, save_front=False)))
    assert plots
    assert all(len(traces_and_layout) == 2 for traces_and_layout in plots.values())


def test_conditional_list_and_learned_hyperparameters(open_report, tmp_path):
    space = {
        "trunk": [[64, 32], [128], [16, 8]],
        "optimizer": ["adam", "adamw"],
        "weight_decay": {"min": 0.001, "max": 0.1, "when": {"optimizer": "adamw"}},
        "loss_balance": ["fixed", "uncertainty"],
    } | {key: SPACE[key] for key in ("learning_rate", "loss_weights")}
    run = make_run(tmp_path, space=space, baseline=None)
    page = open_report(run)
    trials = [trial for trial in run.records if trial.state == "complete"]
    points = get_effect_plots(page)["Share of the loss weight (%)"][0]
    assert points["customdata"] == [str(t.number) for t in trials if t.params["loss_balance"] == "fixed"]
    trial = next(
        t for t in trials if (t.params["optimizer"], t.params["loss_balance"]) == ("adam", "uncertainty")
    )
    page.select_option("#scope", "all")
    page.click(f"#models tr[data-name='{trial.number}']")
    params = dict(
        zip(*(page.locator(f"#params {tag}").all_text_contents() for tag in ("dt", "dd")), strict=True)
    )
    assert params["trunk"] == str(list(trial.params["trunk"]))
    assert params["loss_weights"] == "learned"
    assert not params.keys() & {"weight_decay", "loss_weights/heating"}
    assert "%" not in page.inner_text("#diagram")


def test_names_stay_text(open_report, tmp_path):
    heads = {
        MARKUP: "regression",
        "</script><img src=x>": "multiclass",
        "%{x}": "binary",
        "{{ 7 }}": "multilabel",
    }
    page = open_report(make_run(tmp_path, heads, labels=("<i>a</i>", "=1+1", "__proto__")))
    assert page.locator("#summary tbody th").all_inner_texts() == list(heads)
    page.select_option("#x-axis", index=0)
    assert page.text_content("#front-plot .xtitle") == f"{MARKUP} MAE (target's units)"
    page.eval_on_selector("#front-plot", "node => Plotly.Fx.hover(node, [{curveNumber: 1, pointNumber: 0}])")
    assert MARKUP in page.text_content("#front-plot .hovertext")
    page.select_option("#diagnostics-head select", index=1)
    assert page.locator(".confusion tbody th").all_text_contents() == ["<i>a</i>", "=1+1", "__proto__"]
    assert page.locator("main img, main b, main tspan[style*=bold]").count() == 0


def test_sixteen_heads_fit_a_phone_and_the_paper(open_report, tmp_path):
    heads = ALL_KINDS | {f"reading of sensor {index}": "regression" for index in range(12)}
    labels = tuple(f"department {index}" for index in range(24))
    page = open_report(make_run(tmp_path, heads, 25, labels=labels, search={"front_size": 3}), width=390)
    assert len(get_traces(page, "#parallel")["Ensemble"]["y"]) == 16 + 1
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.evaluate("document.documentElement.scrollWidth") == 700
    assert page.locator("#diagnostics .card").count() == 16


def test_custom_model_lists_no_built_in_layers(open_report, tmp_path):
    space = {"learning_rate": SPACE["learning_rate"], "gate": ["<b>on</b>", 2, False]}
    space |= {"trunk_width": 64, "trunk_depth": 1}  # as the default space fills them in
    run = make_run(tmp_path, {"y": "regression"}, 30, save_front=False, model="mine.py:build", space=space)
    page = open_report(run)
    assert page.inner_text("#model-title") == f"Selected: Model {run.top_trials[0].number}"
    assert page.locator("#diagram .layer strong").all_inner_texts() == ["mine.py:build"]
    assert "gate" in page.text_content("#params")
    assert "trunk" not in page.text_content("#params")
    assert page.locator("#chooser, #parallel").count() == 0


def test_live_page_without_trials_has_no_plots(open_report, tmp_path):
    page = open_report(make_run(tmp_path, trial_count=0, save_front=False), is_live=True)
    assert "Last written" in page.inner_text("#summary")
    assert page.locator(".plot").count() == 0


def test_scripts_format_scores_as_python_does(page):
    values = [sign * 1.23456 * 10.0**power for power in range(-7, 17) for sign in (1, -1)] + [
        0,
        0.99996,
        999_999,
    ]
    script = (
        "async values => (await import('#report/format.js').then(m => values.map(v => m.formatScore(v))))"
    )
    assert page.evaluate(script, values) == list(map(format_score, values))
