import tempfile
from pathlib import Path

import pytest

from tests.workspaces import evaluating


@pytest.fixture
def evaluate(make_engine):
    return evaluating(make_engine())


@pytest.fixture
def tmp_path():
    """Not under /dev, all of which a sandbox hides."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder).resolve()
