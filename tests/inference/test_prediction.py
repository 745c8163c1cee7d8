"""`predict` on files, DataFrames and arrays, with two small trained models."""

import shutil

import numpy as np
import openpyxl
import pandas as pd
import pytest
from running import QUICK_SPACE, cli, run_in_process

import paretune
from paretune.errors import InputError
from paretune.inference import inputs
from paretune.inference.loading import locate_model

# Keras expects each input to be named like its key, which a name such as "size (m/s)" cannot be.
pytestmark = pytest.mark.filterwarnings("ignore:When providing `inputs` as a dict")

ROW_COUNT = 150
INPUTS = ["city", "size (m/s)", "2024", "tags", "day"]
HEADS = ["z/cost", "=label", "code", "topics"]


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    size, other = rng.normal(size=(2, ROW_COUNT)).round(3)
    return pd.DataFrame(
        {
            "city": rng.choice(["007", "Москва", "да", "NA"], ROW_COUNT),
            "size (m/s)": np.where(rng.random(ROW_COUNT) < 0.1, np.nan, size),
            "2024": other,
            "tags": rng.choice(["a|b c", "b c", "d|a"], ROW_COUNT),
            "day": (np.datetime64("2024-01-01") + rng.integers(400, size=ROW_COUNT)).astype(str),
            "z/cost": np.exp(size),
            "=label": np.array(["=1+1", "007", "-3.5"])[np.digitize(other, [-0.4, 0.4])],
            "code": np.where(size > 0, 7, 3),
            "topics": rng.choice(["x|y", "y", "x|z"], ROW_COUNT),
        }
    )


@pytest.fixture(scope="module")
def run(table, tmp_path_factory):
    directory = tmp_path_factory.mktemp("mixed")
    table.to_csv(directory / "table.csv", index=False, encoding="mac-cyrillic")
    space = {
        "data": {
            "path": str(directory / "table.csv"),
            "encoding": "mac-cyrillic",
            "split": "random",
            "test": 0,
        },
        "inputs": {"city": "category", "tags": "tags", "day": "date"},
        "heads": {"z/cost": "regression", "=label": "multiclass", "code": "binary", "topics": "multilabel"},
        "space": QUICK_SPACE | {"epochs": 30, "trunk_width": 16, "learning_rate": 0.02},
        "search": {"finals": False},
    }
    return run_in_process(space, directory / "run", trials=1)


@pytest.fixture(scope="module")
def single_column_run(tmp_path_factory):
    x = np.linspace(0, 3, 60)
    space = {"heads": ["y"], "space": QUICK_SPACE, "search": {"finals": False}}
    directory = tmp_path_factory.mktemp("single") / "run"
    return run_in_process(space, directory, data=pd.DataFrame({"x": x, "y": np.sin(3 * x)}), trials=1)


@pytest.fixture(scope="module")
def expected(run, table):
    return paretune.predict(run, table, quiet=True)


@pytest.fixture
def predict_text(tmp_path):
    def predict(run, text, **options):
        (tmp_path / "new.csv").write_text(text, encoding="utf-8")
        return paretune.predict(run, tmp_path / "new.csv", **options)

    return predict


def read_as_text(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def test_columns_are_heads_then_probabilities(expected):
    assert list(expected.columns[:4]) == HEADS
    most_likely = expected[["=label/007", "=label/=1+1", "=label/-3.5"]].idxmax(axis=1)
    assert list("=label/" + expected["=label"]) == list(most_likely)
    assert set(expected["code"]) == {3, 7}


@pytest.mark.parametrize("encoding", ["mac-cyrillic", "utf-8", "utf-16"])
def test_chunked_file_in_the_training_encoding_or_unicode(
    run, table, expected, tmp_path, monkeypatch, encoding
):
    monkeypatch.setattr(inputs, "_MAX_CHUNK_ROWS", 64)
    reordered = table.drop(columns=HEADS).iloc[:, ::-1].assign(extra="x")
    reordered.to_csv(tmp_path / "new.csv", index=False, sep=";", decimal=",", encoding=encoding)
    pd.testing.assert_frame_equal(paretune.predict(run, tmp_path / "new.csv"), expected, atol=1e-5)


def test_single_row_is_read_as_in_training(run, table, expected, predict_text):
    """Only the card says that 007 is a label and not a number."""
    row = table.index[table["city"] == "007"][:1]
    actual = predict_text(run, table.loc[row].to_csv(index=False))
    pd.testing.assert_frame_equal(actual, expected.loc[row].reset_index(drop=True), atol=1e-5)


def test_arrays_by_name_or_in_training_order(run, table, expected):
    by_name = paretune.predict(run, {name: table[name].to_numpy() for name in table})
    pd.testing.assert_frame_equal(by_name, expected)
    pd.testing.assert_frame_equal(paretune.predict(run, table[INPUTS].to_numpy()), expected)
    with pytest.raises(InputError, match=r"shape \(2, 3\).*\(rows, 5\).*'city', 'size \(m/s\)'"):
        paretune.predict(run, np.zeros((2, 3)))


def test_single_column_with_decimal_commas_and_an_empty_line(single_column_run, predict_text):
    expected = paretune.predict(single_column_run, np.array([1.5, np.nan, 2.25]))
    pd.testing.assert_frame_equal(predict_text(single_column_run, "x\n1,5\n\n2,25\n"), expected)


@pytest.mark.parametrize("last", ["Total,4,,,", ",Total,4,,", ",,,,", "Rio de Janeiro,,,,"])
def test_every_record_has_an_output_row(run, predict_text, last):
    text = f"{','.join(INPUTS)}\n,,,,\nOslo,1,1,a,2024-05-01\n\nOslo,0.5,1,a,2024-05-01\n,,,,\n{last}\n"
    actual = predict_text(run, text, keep=INPUTS[:2])
    assert list(actual["size (m/s)"]) == ["", "1", "0.5", "", last.split(",")[1]]
    assert actual.notna().all(axis=None)


def test_id_columns_are_copied_exactly(single_column_run, predict_text, tmp_path):
    model_file, card = locate_model(single_column_run.directory)
    shutil.copy(model_file, tmp_path / "model.keras")
    card = card.model_copy(update={"id_columns": ["id", "absent_id"]})
    (tmp_path / "card.json").write_text(card.model_dump_json())
    predict_text(
        tmp_path, "x,ID,other\n1,007,a\n,12345678901234567890,b\n2,1.50,c\n", out=tmp_path / "out.csv"
    )
    actual = read_as_text(tmp_path / "out.csv")
    assert (list(actual), list(actual["ID"])) == (["ID", "y"], ["007", "12345678901234567890", "1.50"])


def test_frame_keeps_its_index_and_copied_dtypes(run, table, expected):
    source = table.reindex([9, -1, 4, 4]).assign(extra=pd.Categorical([1, 2, 1, None]))
    actual = paretune.predict(run, source, keep=["EXTRA", "code"])
    assert actual["extra"].equals(source["extra"])
    assert actual["input/code"].equals(source["code"])
    pd.testing.assert_frame_equal(actual.loc[[9], list(expected)], expected.loc[[9]], atol=1e-5)


def test_labels_are_escaped_in_csv_only(run, table, expected, tmp_path):
    source = table.assign(big=12345678901.0)
    for name in ("out.csv", "out.parquet", "out.xlsx"):
        paretune.predict(run, source, out=tmp_path / name, keep=["big"])
    assert set(expected["=label"]) == {"=1+1", "007", "-3.5"}
    written = read_as_text(tmp_path / "out.csv")
    assert list(written["'=label"]) == list(expected["=label"].replace("=1+1", "'=1+1"))
    assert set(written["big"]) == {"12345678901"}
    np.testing.assert_array_equal(written["z/cost"].astype("float32"), expected["z/cost"])
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet").drop(columns="big"), expected)
    column = openpyxl.load_workbook(tmp_path / "out.xlsx").active["C"]
    assert [(cell.value, cell.data_type) for cell in column] == [
        (text, "s") for text in ["=label", *expected["=label"]]
    ]


def test_non_finite_prediction_is_an_empty_cell(single_column_run, tmp_path, monkeypatch, capsys):
    outputs = {"y": np.float32([[np.inf], [1], [np.nan]])}
    monkeypatch.setattr("paretune.networks.calling.call_in_batches", lambda *_: outputs)
    paretune.predict(single_column_run, np.ones(3), out=tmp_path / "out.csv")
    assert list(read_as_text(tmp_path / "out.csv")["y"]) == ["", "1", ""]
    assert "Head 'y': 2 predictions are not finite" in capsys.readouterr().err


def test_notes_count_shifted_cells_by_column(run, table, predict_text, monkeypatch, capsys):
    paretune.predict(run, table)
    assert capsys.readouterr() == ("", "")
    monkeypatch.setattr(inputs, "_MAX_CHUNK_ROWS", 2)
    rows = "Oslo,0,50,a|new,2024-05-01\n007,,-50,b c,2999-01-01\n na,0,50,,\n"
    text = f"Title\n\n{','.join(INPUTS)}\n{rows}\nSource: a survey\n"
    predict_text(run, text, quiet=True)
    assert capsys.readouterr() == ("", "")
    assert len(predict_text(run, text)) == 3
    notes = capsys.readouterr().err.splitlines()
    prefixes = [
        "Took line 3 as the header",
        "Left out the notes below the table, from line 8",
        "Column 'city': 1 of 3 cells has a label unseen in training, such as 'Oslo' on line 4.",
        "Column '2024': 3 of 3 cells are outside the training range",
        "Column 'tags': 1 of 3 cells has",
        "Column 'day': 1 of 3 cells is outside the training range of 2024-01",
    ]
    assert [
        note.removeprefix("Note: ")[: len(prefix)] for note, prefix in zip(notes, prefixes, strict=True)
    ] == prefixes


def test_invalid_arguments_are_named(run, table, tmp_path):
    with pytest.raises(InputError, match=r"'2024', 'day'"):
        paretune.predict(run, table.drop(columns=["2024", "day"]))
    with pytest.raises(InputError, match=r"no column 'cty'\. Did you mean 'city'"):
        paretune.predict(run, table, keep="cty")
    with pytest.raises(InputError, match=r"must end in \.csv"):
        paretune.predict(run, table, out=tmp_path / "out.xls")
    with pytest.raises(InputError, match="the table to predict from"):
        paretune.predict(run, tmp_path / "new.csv", out=tmp_path / "new.csv")


@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out.xlsx"])
def test_late_error_leaves_the_previous_output(single_column_run, predict_text, tmp_path, monkeypatch, name):
    monkeypatch.setattr(inputs, "_MAX_CHUNK_ROWS", 2)
    (tmp_path / name).write_text("previous")
    with pytest.raises(InputError, match="line 5, column 'x': 'oops'"):
        predict_text(single_column_run, "x\n1\n2\n3\noops\n", out=tmp_path / name)
    assert (tmp_path / name).read_text() == "previous"
    assert len(list(tmp_path.iterdir())) == 2


def test_command_prints_notes_but_no_tensorflow_log(run, table, tmp_path, monkeypatch):
    monkeypatch.setenv("TF_CPP_MIN_LOG_LEVEL", "0")
    path = tmp_path / "out.csv"
    process = cli(
        "predict", run.directory, run.directory.parent / "table.csv", "--out", path, "--keep", "city"
    )
    assert process.stdout == f"Wrote {path}.\n"
    assert (
        process.stderr == "Note: Read the text as mac-cyrillic; --encoding or data.encoding changes that.\n"
    )
    assert read_as_text(path)["city"].equals(table["city"])
