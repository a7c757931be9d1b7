from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def sample_data():
    """Real RGB-D sequences, which are not part of the repository."""
    folder = Path(__file__).parents[1] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real sample sequences (../shared/data) are absent")
    return folder
