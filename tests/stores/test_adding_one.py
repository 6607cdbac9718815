import re
from pathlib import Path

from rolloutd.stores.methods import METHODS
from tests.support.acts import cli, history
from tests.support.daemon import configure
from tests.support.logs import conversation, write_log


def test_the_documented_method_works_once_it_is_in_the_table(tmp_path, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs/design.md").read_text()
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], module := {})
    monkeypatch.setitem(METHODS, "note", module["Note"]())
    configure({"path": tmp_path / "logs", "profile": "generic", "method": "note"})
    source = tmp_path / "logs/a.jsonl"
    data = write_log(source, conversation(9))
    cli("compact")
    assert source.read_bytes() == b'{"archived":9}\n' and history(source) == data
    cli("restore", source)
    assert source.read_bytes() == data
