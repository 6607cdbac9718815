"""The tokens and titles of agents that rolloutd only reads."""

import pytest

from tests.support.acts import cli_json
from tests.support.agent_homes import jsonl
from tests.support.logs import write_log


@pytest.mark.parametrize(
    "sums",
    [[(1000, 50), (2000, 100), (3000, 150)], [(900, 50), (1000, 50), (1100, 50)]],
    ids=["run on", "reset"],
)
def test_copilot_s_input_counts_once_after_a_resume(tmp_path, sums):
    events = []
    for sent, output in sums:
        metrics = {"m": {"usage": {"inputTokens": sent, "outputTokens": output}}}
        events.append(
            {"type": "assistant.message", "data": {"content": "ok", "outputTokens": 50, "model": "m"}}
        )
        events.append({"type": "session.shutdown", "data": {"modelMetrics": metrics}})
    write_log(tmp_path / "events.jsonl", jsonl(*events))
    totals = cli_json("usage", tmp_path)["totals"]
    assert (totals["input"], totals["output"]) == (3000, 150)


def test_pi_s_errands_count_and_its_name_is_the_title(tmp_path):
    lines = [
        {"type": "message", "message": {"role": "user", "content": "hello"}},
        {"type": "message", "message": {"role": "assistant", "content": "hi", "usage": {"input": 1}}},
        {"type": "usage", "model": "m", "usage": {"input": 20}},
        {"type": "session_info", "name": "first name"},
        {"type": "compaction", "summary": "so far", "usage": {"input": 300}},
        {"type": "branch_summary", "summary": "aside", "usage": {"input": 4000}},
        {"type": "session_info", "name": "the invoices"},
    ]
    write_log(tmp_path / "a.jsonl", jsonl(*lines))
    (row,) = cli_json("usage", tmp_path)["rows"]
    assert (row["input"], row["title"]) == (4321, "the invoices")
