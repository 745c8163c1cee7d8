import shutil

import numpy as np
import pandas as pd
import pytest
from reporting.synthetic import make_run
from running import QUICK_SPACE, run_in_process

from paretune.reporting import write_page

CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
]


@pytest.hookimpl(tryfirst=True)  # before `-m` deselects
def pytest_collection_modifyitems(items):
    for item in items:
        if "open_report" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def default_run(tmp_path_factory):
    """A synthetic run of two heads, with a baseline, test rows, re-evaluation and an ensemble."""
    return make_run(tmp_path_factory.mktemp("default"), trial_count=160)


@pytest.fixture(scope="session")
def trained_run(tmp_path_factory):
    """A real search with five heads and a baseline. The test rows' `price` is shifted."""
    directory, rng, row_count = tmp_path_factory.mktemp("trained"), np.random.default_rng(0), 500
    x = rng.normal(size=(row_count, 3))
    table = pd.DataFrame(x, columns=["a", "b", "c"]).assign(
        price=250_000 + 60_000 * x[:, 0] + rng.normal(0, 8000, row_count),
        defect_rate=0.2 + 0.05 * x[:, 1] + rng.normal(0, 0.02, row_count),
        sold=np.where(x[:, 2] + rng.normal(0, 0.5, row_count) > 0, "yes", "no"),
        grade=[f"grade {grade:.0f}" for grade in np.clip(9.5 + x[:, 1], 8, 11)],
        topics=["|".join(np.array(["t1", "t2", "t10"])[row > -0.3]) or "t1" for row in x],
    )
    table[:400].to_csv(directory / "table.csv", index=False)
    table[400:].eval("price = price + 150_000").to_csv(directory / "test.csv", index=False)
    space = {
        "data": {
            "path": str(directory / "table.csv"),
            "test_path": str(directory / "test.csv"),
            "validation": 0.2,
        },
        "heads": {
            "price": "regression",
            "defect_rate": "regression",
            "sold": "binary",
            "grade": "multiclass",
            "topics": "multilabel",
        },
        "baseline": {"trunk": [8], "epochs": 8},
        "space": QUICK_SPACE
        | {"learning_rate": [0.01, 0.03], "batch_size": 32, "numeric_encoding": "standard"},
    }
    return run_in_process(space, directory / "run", trials=4)


@pytest.fixture(scope="module")
def open_report():
    """Opens a run's page in Chromium. Console errors and network requests fail the module's teardown."""
    executable = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if executable is None:
        pytest.skip("Chromium is not on PATH")
    problems = []

    def open_page(run, width=1280, *, is_live=False, **options):
        url = write_page(run, is_live=is_live).as_uri()
        page = browser.new_page(viewport={"width": width, "height": 800}, offline=True, **options)
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error.stack))
        page.on(
            "request", lambda request: request.url.startswith((url, "data:")) or problems.append(request.url)
        )
        if is_live:
            page.clock.install()
        page.goto(url)
        assert problems == []
        page.wait_for_selector("body[data-ready]")
        return page

    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=CHROMIUM_FLAGS)
        yield open_page
        browser.close()
    assert problems == []
