from rolloutd.platform import scratch
from tests.support.faults import intercepted
from tests.support.logs import noise


def test_what_spills_goes_through_the_disk_module_and_comes_back(tmp_path, monkeypatch):
    monkeypatch.setattr(scratch, "_IN_MEMORY", 100_000)
    items, changes = [noise(n, 3000 * n).encode() for n in range(40)], []
    with intercepted(lambda name, _: changes.append(name)), scratch.FileSpool(tmp_path / "spool") as store:
        keys = [store.put(item) for item in items]
        assert [(store.get(key), store.size(key)) for key in keys] == [(item, len(item)) for item in items]
    assert {"create", "write", "unlink"} == set(changes) and not (tmp_path / "spool").exists()
