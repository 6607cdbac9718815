from rolloutd.config import default_config_path, load_config
from tests.support.acts import cli


def methods():
    return {watch.path: watch.method for watch in load_config(None).watches}


def test_it_asks_first_and_says_what_it_costs():
    result = cli("enable", "codex", expect=2)
    assert "ccusage" in result.stdout and "rolloutd mount" in result.stdout and "--yes" in result.stderr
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
