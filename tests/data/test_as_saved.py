"""Variants of one CSV file, through `run` and `predict`."""

import unicodedata

import numpy as np
import pytest
from running import QUICK_SPACE, run_in_process

import paretune

VARIANTS = {
    "semicolons": lambda t: "\ufeff" + t.to_csv(index=False, sep=";", decimal=",").replace("\n", ";;\r\n"),
    "doubled line ends": lambda t: t.to_csv(index=False).replace("\n", ",,\r\r\n"),
    "rows of commas": lambda t: t.to_csv(index=False).replace("\n", ",,\n") + ",,,,\n" * 30,
    "no header": lambda t: "\ufeff" + t.to_csv(index=False, header=False),
    "index column": lambda t: t.to_csv(),
    "title": lambda t: "Loads, 2024\n\n" + t.rename(columns={"y": " Y "}).to_csv(index=False),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_dataset_equals_that_of_the_clean_file(load_csv, frame, variant):
    clean = load_csv(frame).dataset
    actual = load_csv(
        VARIANTS[variant](frame), data={"columns": "a,b,y"} if variant == "no header" else {}
    ).dataset
    np.testing.assert_equal(
        (actual.inputs, actual.targets, actual.parts), (clean.inputs, clean.targets, clean.parts)
    )


def test_model_tolerates_a_target_outlier_and_a_singleton_class(frame, tmp_path):
    table = frame.assign(z=np.where(frame["b"] > 0.5, "NA", "007"))
    table.loc[5, "y"], table.loc[9, "z"] = 6366, "None"
    table.to_csv(tmp_path / "table.csv")
    space = {
        "data": {"path": str(tmp_path / "table.csv"), "folds": 2},
        "heads": ["y", "z"],
        "space": QUICK_SPACE | {"epochs": 60, "learning_rate": 0.02, "dropout": 0, "trunk_width": 16},
        "search": {"finals": False},
    }
    run = run_in_process(space, tmp_path / "run", trials=1)
    clean = paretune.predict(run, frame)
    assert (clean["y"] - frame["y"]).abs().mean() < 1  # the dummy predictor's MAE is 5
    assert (clean["z"] == table["z"]).mean() > 0.85
    for variant, write in VARIANTS.items():
        (tmp_path / "new.csv").write_bytes(write(frame).encode())
        names = "a,b,y" if variant == "no header" else None
        assert paretune.predict(run, tmp_path / "new.csv", columns=names).equals(clean), variant


def test_text_is_normalized_to_nfc(load_csv, frame):
    def read_texts(form):
        table = frame.assign(note=unicodedata.normalize(form, "Büro café 한글"))
        return load_csv(table, inputs={"note": "text"}).dataset.inputs["note"].tolist()

    assert read_texts("NFD") == read_texts("NFC")
