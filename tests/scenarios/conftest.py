import pytest
from gated_model import Gate, model


@pytest.fixture
def out(tmp_path):
    """An output folder that does not exist yet."""
    return tmp_path / "out"


@pytest.fixture
def gate(tmp_path):
    gate = Gate(tmp_path)
    gate.update(model())
    return gate
