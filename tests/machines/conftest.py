import pytest

from tests.support.machines import Machine


@pytest.fixture
def here(home):
    return Machine(home.parent, home.name)


@pytest.fixture
def there(tmp_path):
    return Machine(tmp_path, "bob")
