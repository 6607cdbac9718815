import pytest

from tests.support.real_programs import why_unavailable
from tests.support.scripted_model import serving


@pytest.fixture
def model():
    if reason := why_unavailable():
        pytest.skip(reason)
    with serving() as server:
        yield server
