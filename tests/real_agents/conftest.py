import pytest

from tests.real_agents.model import serving
from tests.real_agents.programs import why_unavailable


@pytest.fixture
def model():
    if reason := why_unavailable():
        pytest.skip(reason)
    with serving() as server:
        yield server
