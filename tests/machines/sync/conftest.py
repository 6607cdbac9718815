import pytest

from tests.support.machines import Machine
from tests.support.syncing import joining


@pytest.fixture
def shared(tmp_path):
    return tmp_path / "shared"


@pytest.fixture
def here(home, shared):
    return joining(Machine(home.parent, home.name), shared)


@pytest.fixture
def there(tmp_path, shared):
    return joining(Machine(tmp_path, "bob"), shared)
