from tests.support.acts import cli, cli_json
from tests.support.logs import conversation, write_log


def test_a_renamed_log_is_pinned_and_unpinned_as_ls_shows_it(folder):
    old = folder / "model-io-old.jsonl"
    write_log(old, conversation(20))
    cli("compact")
    cli("pin", old)
    new = old.rename(folder / "model-io-new.jsonl")
    assert "already pinned" in cli("pin", new).stdout
    assert "is unpinned" in cli("unpin", new).stdout
    assert [each["pinned"] for each in cli_json("ls")["sessions"]] == [False]
    assert "already unpinned" in cli("unpin", new).stdout
