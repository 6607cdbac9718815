import rolloutd
from rolloutd.archive import reader
from tests.support.acts import cli
from tests.support.logs import noise, write_log


def test_reading_a_line_backwards_rebuilds_it_once(tmp_path, monkeypatch):
    source, folds, fold = tmp_path / "a.jsonl", [], reader.fold
    lines = [noise(0, 3 << 20).encode() + b"%d\n" % number for number in range(4)]
    write_log(source, lines)
    cli("compact", source, "--profile", "generic")
    monkeypatch.setattr(reader, "fold", lambda *arguments: folds.append(1) or fold(*arguments))
    with rolloutd.open(source) as log:
        at, found = log.seek(0, 2), b""
        while b"\n" not in found[:-1]:
            at = log.seek(at - 8192)
            found = log.read(8192) + found
    assert found.endswith(lines[-1]) and len(folds) <= 2
