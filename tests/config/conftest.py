import pytest

from paretune.config.loading import load_config


@pytest.fixture
def load_text(tmp_path):
    def load(text):
        (tmp_path / "space.yaml").write_bytes(text.encode() if isinstance(text, str) else text)
        return load_config(tmp_path / "space.yaml")

    return load
