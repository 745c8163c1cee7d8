"""The manual's examples run, and its links lead somewhere."""

import inspect
import json
import re
import shlex
from pathlib import Path

import pytest
import typer.main
from running import search_in_process

import paretune
from paretune.cli.main import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def find_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "example",
    [
        *find_code_blocks(ROOT / "docs/python.md", "python"),
        *find_code_blocks(ROOT / "docs/migrating.md", "python"),
    ],
    ids=["functions", "estimator", "callbacks", "images", "script"],
)
def test_python_examples(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    with search_in_process():
        exec(example, namespace)
    front = namespace["search"].front_ if "search" in namespace else namespace["run"].front
    assert front.recommended.sum() == 1


def test_notebook_runs_and_its_refit_lowers_the_error(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    with search_in_process():
        for cell in json.loads((ROOT / "docs/tutorial.ipynb").read_text())["cells"]:
            if cell["cell_type"] == "code":
                exec("".join(cell["source"]), namespace)
    before, after = namespace["before"], namespace["after"]
    assert "gas/mae" in before["worse"]
    assert before["bias"]["gas"]["value"] < 0
    assert len(before["shifted_inputs"]) == 2
    assert after["scores"]["gas/mae"] < before["scores"]["gas/mae"] / 2


def test_api_reference_has_every_public_name_with_its_signature():
    page, documented = ROOT / "docs/api.md", {}
    for block in find_code_blocks(page, "text"):
        name, parenthesis, parameters = " ".join(block.split()).partition("(")
        documented[name] = parenthesis + parameters.replace('"', "'")
    expected = {}
    for name in dir(paretune):
        value = getattr(paretune, name)
        if inspect.isclass(value) and issubclass(value, Exception):
            assert f"| `{name}` |" in page.read_text()
        else:
            parameters = inspect.signature(value).parameters.values()
            expected[name] = str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))
    assert documented == expected


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_and_links_exist(page):
    lines = [line for block in find_code_blocks(page, "(?:sh)?") for line in block.splitlines()]
    for words in (shlex.split(line, comments=True) for line in lines if line.startswith("paretune ")):
        command, remainder = (
            typer.main.get_command(app),
            words[1 : words.index(">") if ">" in words else None],
        )
        while hasattr(command, "commands"):
            command = command.commands[remainder.pop(0)]
        command.make_context("paretune", remainder)
    for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
        assert (page.parent / link).exists(), link
