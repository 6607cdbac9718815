from rolloutd.config import default_config_path, load_config
from tests.support.acts import cli
from tests.support.agent_homes import claude_session
from tests.support.daemon import configure
from tests.support.logs import conversation, write_log


def methods():
    return {watch.path: watch.method for watch in load_config(None).watches if watch.mode != "observe"}


def test_it_asks_first_and_says_what_it_costs():
    result = cli("enable", "codex", expect=2)
    assert "nothing is deleted" in result.stdout and "--yes" in result.stderr
    cli("enable", "codex", "--dry-run")
    assert not default_config_path().exists()


def test_every_folder_that_was_watched_still_is(home):
    before = methods()
    cli("enable", "codex", "--yes")
    native = {home / ".codex/sessions": "native", home / ".codex/archived_sessions": "native"}
    assert methods() == before | native
    assert "Already" in cli("enable", "codex").stdout
    cli("disable", "codex")
    assert methods() == before


def test_comments_and_other_watches_stay(home):
    mine = '# my notes\n[[watch]]\npath = "~/traces"  # the proxy\nprofile = "generic"\n'
    default_config_path().parent.mkdir(parents=True)
    default_config_path().write_text(mine)
    cli("enable", "claude-code", "--yes")
    assert default_config_path().read_text().startswith(mine)
    assert methods() == {home / "traces": "lean", home / ".claude/projects": "vault"}


def test_a_limit_for_zcode_needs_no_editing_and_hides_no_agent(home):
    claude_session()
    assert "beyond 5.0 GiB" in cli("enable", "zcode", "--max-size", "5GiB", "--yes").stdout
    (zcode,) = (each for each in load_config(None).watches if each.profile.name == "zcode")
    assert (zcode.limits.max_dir_size, zcode.mode) == (5 << 30, "manage")
    assert home / ".magic-agent/sessions" in methods()
    cli("search", "question")
    assert "--free-above" in cli("enable", "claude-code", "--max-size", "1GiB", "--yes", expect=2).stderr


def test_an_agent_that_no_table_names_is_read_but_never_changed(folder):
    configure({"profile": "claude-code"})
    data = write_log(log := folder / "model-io-a.jsonl", conversation(12))
    assert "rolloutd enable zcode" in cli("compact").stdout and log.read_bytes() == data
    cli("grep", "message 7")


def test_advice_on_deleting_knows_whether_the_agent_is_enabled():
    claude_session()
    assert "enable claude-code" in cli("prune", "--dry-run").stdout
    cli("enable", "claude-code", "--yes")
    assert "enable" not in (said := cli("prune", "--dry-run").stdout) and "rolloutd rm" in said
