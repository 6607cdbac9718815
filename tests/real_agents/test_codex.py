import pytest

from tests.support.acts import cli, cli_json
from tests.support.real_programs import Codex


@pytest.fixture
def codex(model):
    codex = Codex(model)
    cli("enable", "codex", "--yes")
    return codex


def compress(expect=0):
    return cli("compact", "--idle-after", "0s", expect=expect)


def forms(codex, thread=""):
    return [each.suffix for each in codex.rollouts(thread)]


def test_the_model_is_sent_the_same_conversation_for_a_thread_and_for_a_fork(codex):
    thread = codex.say("Count.\nshell: seq 1 400")
    fork = codex.say("fork", thread, "Go another way.")
    originals = {path: path.read_bytes() for path in codex.rollouts()}

    def conversations():
        for how, which in (("resume", thread), ("resume", fork), ("fork", thread), ("fork", fork)):
            with codex.undone():
                codex.say(how, which, "And now?")
            yield codex.conversation()

    before = list(conversations())
    compress()
    assert forms(codex) == [".zst", ".zst"]
    assert list(conversations()) == before and all("399" in str(each) for each in before)
    cli("restore", "--all")
    assert {path: path.read_bytes() for path in codex.rollouts()} == originals


def test_list_archive_and_unarchive_work(codex):
    thread = codex.say("Remember the walrus.")
    compress()
    with codex.app_server() as call:

        def listed(archived):
            return [
                each["id"] for each in call("thread/list", sourceKinds=["exec"], archived=archived)["data"]
            ]

        assert listed(False) == [thread]
        call("thread/archive", threadId=thread)
        assert (listed(False), listed(True)) == ([], [thread])
        assert (
            codex.rollouts()[0].parent.name == "archived_sessions"
            and "walrus" in cli("grep", "walrus").stdout
        )
        call("thread/unarchive", threadId=thread)
        assert listed(False) == [thread]
    codex.say("resume", thread, "Which animal?")
    assert "walrus" in str(codex.conversation())


def test_a_live_thread_is_left_alone(codex):
    thread = codex.say("Stay open.")
    with codex.app_server() as call:
        call("thread/resume", threadId=thread)
        compress(expect=None)
        assert forms(codex) == [".jsonl"]
    compress()
    assert forms(codex) == [".zst"]


def test_the_title_and_the_tokens_are_what_the_model_saw(codex):
    codex.say("fork", codex.say("Count.\nshell: seq 1 4"), "Go another way.")
    compress()
    assert {each["title"] for each in cli_json("ls")["sessions"]} == {
        "Count. shell: seq 1 4",
        "Go another way.",
    }
    totals, n = cli_json("usage")["totals"], len(codex.model.heard)
    assert (totals["input"], totals["cache_read"], totals["output"]) == (100 * n, 200 * n, 7 * n)
