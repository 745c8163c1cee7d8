"""The report of a real search, in Chromium and in optuna-dashboard."""

import io
import json
from wsgiref.util import setup_testing_defaults

import pytest
from pypdf import PdfReader

from paretune.reporting import write_page
from paretune.reporting.alerts import get_alerts
from paretune.reporting.metrics import format_score
from paretune.storage.run import Run


@pytest.fixture(scope="module")
def page(open_report, trained_run):
    return open_report(trained_run)


def get_focused_id(page):
    return page.evaluate("document.activeElement.closest('[id]')?.id")


def test_page_and_alerts_lead_with_the_gap_between_validation_and_test(page, trained_run):
    card = next(card for card in trained_run.cards if card.recommended)
    test, validation = (format_score(scores["price/mae"]) for scores in (card.test, card.validation))
    alert = get_alerts(trained_run)[0]
    assert f"validation scores: price MAE is {test} against {validation} (test R² -" in alert
    assert "defect_rate" not in alert
    assert alert in page.inner_text("#summary > :first-child")
    assert "Uncertain" in page.inner_text("#gain")


def test_hold_out_is_not_called_folds(page):
    assert "re-evaluated on a second hold-out" in page.inner_text("#front")
    assert "folds" not in page.inner_text("main")


@pytest.mark.parametrize(
    ("head", "labels"),
    [
        ("sold", ["no", "yes"]),
        ("grade", [f"grade {n}" for n in range(8, 12)]),
        ("topics", ["t1", "t2", "t10"]),
    ],
)
def test_confusion_labels_are_in_natural_order(page, head, labels):
    page.select_option("#diagnostics-head select", head)
    assert page.locator("#diagnostics table").first.locator("tbody th").all_inner_texts() == labels


def test_table_of_five_heads_fits_1280_pixels(page):
    assert page.locator("#models thead th").nth(1).inner_text().startswith("Size")
    assert page.eval_on_selector("#models", "node => node.scrollWidth <= node.clientWidth")


def test_table_works_by_keyboard(page):
    page.select_option("#scope", "all")
    page.click("#models tr[data-name='0']")
    page.keyboard.press("ArrowDown")
    assert page.inner_text("#model-title").endswith(" 1")
    is_prevented = """key => !document.activeElement.dispatchEvent(
        new KeyboardEvent("keydown", { key, ctrlKey: key.length === 1, bubbles: true, cancelable: true }))"""
    assert not any(page.evaluate(is_prevented, key) for key in ("PageDown", "f", "p"))
    page.keyboard.press("Tab")
    assert get_focused_id(page) != "models"
    page.select_option("#scope", "front")


def test_chooser_works_by_keyboard(page):
    page.focus("#add-constraint")
    page.keyboard.press("Enter")
    for key in ("Tab", "Tab", *"1000000000"):
        page.keyboard.press(key)
    assert page.inner_text("#choice code").endswith("--require 'price.mae<=1000000000'")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert get_focused_id(page) == "add-constraint"
    assert "--require" not in page.inner_text("#choice code")


def test_pdf_holds_every_head_and_score(page, trained_run):
    page.click("#models tbody tr")
    reader = PdfReader(io.BytesIO(page.pdf(format="A4")))
    text = " ".join(" ".join(pdf_page.extract_text() for pdf_page in reader.pages).split())
    for card in trained_run.cards:
        for objective in trained_run.info.objectives:
            assert format_score(card.validation[objective.key]) in text
            assert format_score(card.test[objective.key]) in text
    assert text.count("Predicted against actual") == 2
    assert text.count("Precision and recall on test rows") == 3
    assert page.locator("#diagnostics .card").count() == 1


def test_swipe_on_a_plot_scrolls_a_phone(open_report, trained_run):
    page = open_report(trained_run, 390, has_touch=True, is_mobile=True)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.eval_on_selector("#front-plot", "node => node.scrollIntoView()")
    get_state = "node => [scrollY, node.layout.yaxis.range]"
    scroll_before, range_before = page.eval_on_selector("#front-plot", get_state)
    session = page.context.new_cdp_session(page)
    for event_type, y in [("touchStart", 330), *(("touchMove", y) for y in range(310, 150, -20))]:
        session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": [{"x": 220, "y": y}]})
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    page.wait_for_function("start => scrollY > start + 50", arg=scroll_before)
    assert page.eval_on_selector("#front-plot", get_state)[1] == range_before


def test_live_page_reloads_with_the_same_view_until_the_search_ends(open_report, trained_run):
    run = Run(trained_run.directory)
    run.records, run.saved_front = run.records[:2], None
    page = open_report(run, is_live=True)
    assert "This search is running" in page.inner_text("#summary")
    assert page.locator("#chooser").count() == 0
    page.select_option("#y-axis", label="price MAE")

    def rewrite_and_wait(next_run, is_live):
        write_page(next_run, is_live=is_live)
        with page.expect_navigation():
            page.clock.fast_forward(15_000)
        page.wait_for_selector("body[data-ready]")

    run = Run(trained_run.directory)
    run.records, run.saved_front = run.records[:3], None
    rewrite_and_wait(run, is_live=True)
    assert "3 trials" in page.inner_text("header")
    assert page.text_content("#front-plot .ytitle").startswith("price MAE")
    rewrite_and_wait(trained_run, is_live=False)
    assert page.locator("#chooser").count() == 1
    assert page.locator("#auto-reload").count() == 0


def test_optuna_dashboard_opens_the_study(trained_run):
    dashboard = pytest.importorskip("optuna_dashboard")
    application = dashboard.wsgi(f"sqlite:///{trained_run.directory / 'study.db'}")

    def get_json(path):
        request = {"PATH_INFO": path}
        setup_testing_defaults(request)
        return json.loads(b"".join(application(request, lambda *response: None)))

    (summary,) = get_json("/api/studies")["study_summaries"]
    study = get_json(f"/api/studies/{summary['study_id']}")
    keys = [objective.key for objective in trained_run.info.objectives]
    assert study["objective_names"] == keys
    assert study["trials"][1]["values"] == [trained_run.records[1].validation[key] for key in keys]
    assert "learning_rate" in {parameter["name"] for parameter in study["trials"][1]["params"]}


def test_importance_coverage_and_calibration_are_shown(page, trained_run):
    card = trained_run.saved_front.recommended
    assert page.locator("#importance .bars").first.locator("span").first.inner_text() == "a"
    coverage = card.intervals["defect_rate"].test_coverage[0.9].fraction
    assert f"{coverage:.1%}" in page.inner_text("#coverage tbody tr:has-text('defect_rate')")
    assert (
        page.locator("#coverage tbody tr:has-text('price') .worse").count() == 4
    )  # Its test rows are shifted.
    for head in ("sold", "grade", "topics"):
        page.select_option("#diagnostics-head select", head)
        assert page.locator("#diagnostics h4:has-text('Calibration') + .plot .point").count() > 1


def test_running_search_draws_a_trial_and_its_model_at_one_point(open_report, trained_run):
    run = Run(trained_run.directory)
    run.records, run.saved_front = run.records[:1], None
    points = open_report(run).eval_on_selector(
        "#front-plot", "node => node.data.map(({ x, y }) => [x[0], y[0]])"
    )
    assert len(points) > 2
    assert all(point == points[0] for point in points)


def test_first_plot_is_error_against_size_with_measured_latency(page):
    assert page.text_content("#front-plot .xtitle").startswith("Size")
    assert page.text_content("#front-plot .annotation").endswith(" ms")
