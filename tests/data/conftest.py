import pytest
from problems import make_linear_table

from paretune.config.loading import parse_config
from paretune.data.problem import load_problem


@pytest.fixture
def frame():
    """200 distinct rows with the inputs `a` and `b` and the target `y`."""
    return make_linear_table()


@pytest.fixture
def load_csv(tmp_path):
    """Saves a DataFrame or a text as table.csv, and returns its problem."""

    def load_csv(table, heads="y", data=None, **sections):
        text = table if isinstance(table, str) else table.to_csv(index=False)
        (tmp_path / "table.csv").write_bytes(text.encode())
        document = {"data": {"path": "table.csv"} | (data or {}), "heads": heads} | sections
        return load_problem(parse_config(document), tmp_path)

    return load_csv
