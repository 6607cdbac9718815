import sys
from types import SimpleNamespace

import pytest

from rolloutd.errors import RefusedError
from rolloutd.platform import disk, syscalls

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="musl")


@pytest.fixture
def pair(tmp_path, monkeypatch):
    old_musl = SimpleNamespace(syscall=syscalls.c_library().syscall)
    monkeypatch.setattr(syscalls, "c_library", lambda: old_musl)
    for name in "ab":
        (tmp_path / name).write_text(name)
    return tmp_path / "a", tmp_path / "b"


def test_a_c_library_without_the_wrapper_still_exchanges(pair):
    disk.exchange(*pair)
    with pytest.raises(FileExistsError):
        disk.rename_new(*pair)
    assert [each.read_text() for each in pair] == ["b", "a"]


def test_on_an_unknown_machine_the_library_gets_the_blame(pair, monkeypatch):
    monkeypatch.setattr(syscalls, "_RENAMEAT2", {})
    with pytest.raises(RefusedError, match="C library"):
        disk.exchange(*pair)
