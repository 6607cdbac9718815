import unicodedata

import pytest

from tests.support.acts import cli, cli_json, json_lines
from tests.support.agent_homes import claude_says, clean_up, jsonl
from tests.support.cases import CASES
from tests.support.chats import (
    claude_chat,
    claude_runs,
    claude_turn,
    codex_chat,
    keep_everything,
    numbers,
    project_folder,
    whole_id,
)
from tests.support.daemon import configure
from tests.support.logs import write_log


@pytest.fixture
def chats():
    paths = [
        claude_chat(
            1, "Hello", "The Swiss invoices need rounding", claude_runs("pytest billing_rules.py", "okapi")
        ),
        claude_chat(2, "An invoice template for Next.js", "in swiss German", project="site", days_ago=40),
        codex_chat(3, "帮我修复数据库迁移的问题", "Use C++ and rate-limit the café's API", days_ago=20),
        codex_chat(
            4, "The limit on the rate of C compiles, NOT linking", "据库里的数据", project="site", days_ago=30
        ),
    ]
    keep_everything()
    clean_up(paths[0])
    return paths


def test_what_a_query_finds(chats):
    for words, expected in [
        (["invoice", "SWISS"], {1, 2}),
        (["rounded"], {1}),
        (["swiss", "linking"], set()),
        (["billing_rules.py"], {1}),
        (["okapi"], set()),
        (["迁移"], {3}),
        (["数据"], {3, 4}),
        (["数据库"], {3}),
        (["题"], {3}),
        (["怎么修复迁移问题"], {3}),
        (['"修复迁移"'], set()),
        (["数据库备份"], set()),
        (["api迁移"], {3}),
        (["nextjs"], {2}),
        (["rate", "limit"], {3, 4}),
        (["rate limit"], {3}),
        (['"rate limit" api'], {3}),
        (["c++"], {3}),
        (["cafe"], {3}),
        ([unicodedata.normalize("NFD", "café")], {3}),
        (["NOT", "linking*", "(", '"'], {4}),
        (["title:swiss"], set()),
    ]:
        assert set(numbers("search", *words)) == expected, words


def test_a_row_says_which_session_it_is(chats):
    (found,) = cli_json("search", "rounding")["sessions"]
    assert found == {
        "machine": None,
        "path": str(chats[0]),
        "id": whole_id(1),
        "title": "The Swiss invoices need rounding",
        "profile": "claude-code",
        "project": str(project_folder("shop")),
        "mtime": cli_json("ls", whole_id(1))["sessions"][0]["mtime"],
        "snippet": "The Swiss invoices need rounding",
        "file": str(chats[0]),
        "line": 3,
    }
    assert (
        "claude-code  ~/code/shop  The Swiss invoices need rounding  The Swiss invoices"
        in cli("search", "rounding").stdout
    )


def test_no_words_and_no_match_get_a_way_on(chats):
    for words in ([], [""], ["?!", "..."]):
        assert "Give some words" in cli("search", *words, expect=2).stderr
    assert "64 words" in cli("search", *map(str, range(70)), expect=2).stderr
    assert "rolloutd grep" in cli("search", "okapi", expect=1).stderr
    assert "filters" in cli("search", "swiss", "--project", "nowhere", expect=1).stderr


def test_the_session_about_it_goes_before_one_that_mentions_it_and_the_one_that_searches():
    filler = [f"unrelated matter {n}" for n in range(20)]
    claude_chat(1, "Start", "a walrus", *filler, "its tusks")
    claude_chat(2, "Walrus tusks", "How long are a walrus's tusks?", *filler)
    claude_chat(3, "walrus tusks, walrus tusks", claude_runs("rolloutd search walrus tusks", ""))
    assert numbers("search", "walrus", "tusks") == [2, 1, 3]


def test_a_subagents_words_lead_to_its_session():
    path = claude_chat(1, "Look into the heron")
    write_log(path.with_suffix("") / "subagents/agent-a.jsonl", jsonl(claude_says("user", "an egret", "s")))
    assert numbers("search", "heron", "egret") == [1]


@pytest.mark.parametrize("command", [["ls"], ["search", "the"], ["grep", "-i", "the "]])
def test_the_filters_are_shared(command, monkeypatch):
    claude_chat(1, "the one", days_ago=1)
    claude_chat(2, "the two", project="shop-site", days_ago=40)
    codex_chat(3, "the three", project="shop/api", days_ago=20)
    monkeypatch.chdir(project_folder("shop"))
    for options, expected in {
        "--agent codex": [3],
        "--project .": [1, 3],
        "--project SITE": [2],
        "--since 30d": [1, 3],
        "--since 30d --until 7d": [3],
        "--until 2001-01-01": [],
    }.items():
        assert sorted(numbers(*command, *options.split())) == expected, options
    assert len(numbers(*command, "--limit", "2")) == 2
    for bad in ("yesterday", "2026-13-01"):
        assert "2026-11-01" in cli(*command, "--since", bad, expect=2).stderr


def test_a_limited_listing_counts_only_the_images_of_its_own_rows():
    next(each for each in CASES if each.method == "offload").kept()
    claude_chat(1, "newer", days_ago=0)
    configure({"profile": "pi-desktop"}, {"profile": "claude-code"})
    assert [cli_json("ls", "--limit", n)["totals"]["attachments_size"] > 0 for n in (1, 2)] == [False, True]


def test_usage_by_project_month_and_agent():
    claude_chat(1, claude_turn("four", "2026-09-15"), claude_turn("seven..", "2026-10-15"))
    claude_chat(2, claude_turn("two", "2026-10-16"), project="site")

    def inputs(by, *options):
        return {
            row[by].rpartition("/")[2]: row["input"]
            for row in cli_json("usage", "--by", by, *options)["rows"]
        }

    assert inputs("project") == {"shop": 11, "site": 3}
    assert inputs("month") == {"2026-09": 4, "2026-10": 10}
    assert inputs("agent") == {"claude-code": 14}
    assert inputs("project", "--since", "2026-10-01") == {"shop": 7, "site": 3}
    assert inputs("month", "--project", "site") == {"2026-10": 3}


def test_a_grep_row_has_a_date_a_role_and_readable_text():
    path = claude_chat(1, 'Why "größe"?\nTell me', claude_runs("ls", "a\tgröße"))
    path.write_bytes(path.read_bytes().replace("ö".encode(), b"\\u00f6").replace("ß".encode(), b"\\u00df"))
    rows = json_lines("grep", "-F", "größe")
    assert [(each["role"], each["time"][:10], each["text"]) for each in (rows[0], rows[-1])] == [
        ("user", "2026-10-01", 'Why "größe"? Tell me'),
        ("tool", "2026-10-01", "a größe"),
    ]
    assert rows[-1]["before"] == "a\\t"
    assert cli("grep", "a\tgröße").stdout == f"{whole_id(1)}:4: 2026-10-01 tool: a größe\n"
