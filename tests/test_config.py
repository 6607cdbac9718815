import re
from pathlib import Path

import pytest

from rolloutd import config
from rolloutd.config import known_watches, load_config
from rolloutd.errors import ConfigError
from rolloutd.units import GiB, parse_duration, parse_size

EXAMPLE = (Path(__file__).parents[1] / "config.example.toml").read_text()
ZCODE = '[[watch]]\npath = "~/logs"\nprofile = "zcode"\n'


def load(tmp_path, content):
    (tmp_path / "c.toml").write_bytes(content.encode() if isinstance(content, str) else content)
    return load_config(tmp_path / "c.toml").watches


def test_the_example_gives_the_defaults_and_names_every_key(tmp_path):
    assert load(tmp_path, EXAMPLE) == known_watches()
    uncommented = re.sub(r"(?m)^# (\[\[watch\]\]|\w+ = .*)$", r"\1", EXAMPLE)
    assert load(tmp_path, uncommented)[-1].profile.name == "generic"
    assert set(re.findall(r"(?m)^(\w+) = ", uncommented)) == {*config._PARSERS, "sync_dir"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_bom_and_crlf_are_fine(tmp_path, encoding):
    assert load(tmp_path, EXAMPLE.replace("\n", "\r\n").encode(encoding)) == load(tmp_path, EXAMPLE)


def test_without_a_file_the_known_folders_are_watched(home, monkeypatch):
    monkeypatch.setenv("CODEX_HOME", str(home / "elsewhere"))
    modes = {str(watch.path.relative_to(home)): watch.mode for watch in load_config(None).watches}
    assert modes == {
        ".zcode/cli/rollout": "manage",
        ".magic-agent/sessions": "manage",
        ".pi-desktop/sessions": "observe",
        "elsewhere/sessions": "observe",
        "elsewhere/archived_sessions": "observe",
        ".claude/projects": "observe",
        ".gemini/tmp": "observe",
        ".cache/.gemini/tmp": "observe",
        ".qwen/projects": "observe",
        ".pi/agent/sessions": "observe",
        ".copilot/session-state": "observe",
    }


def test_no_setting_manages_an_observed_agent(tmp_path):
    text = '[[watch]]\npath = "~/.codex/sessions"\nprofile = "generic"\nmode = "manage"\n'
    assert load(tmp_path, text)[0].mode == "observe"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (ZCODE + 'max_dirsize = "1G"', ["max_dirsize", "Did you mean max_dir_size"]),
        (ZCODE + 'idle_after = "5m"', ["idle_after", '"5m"', "5min"]),
        (ZCODE + "max_age = 30", ["max_age", "30", "30d"]),
        (ZCODE + "max_dir_size = 2GiB", ["line 4", "quotes"]),
        (ZCODE + "keep_last = -1", ["keep_last", "-1"]),
        (ZCODE + 'mode = "observer"', ["mode", "Did you mean observe"]),
        (ZCODE + 'method = "offload"', ["method", "Use one of: lean"]),
        (ZCODE + ZCODE, ["overlap"]),
        (ZCODE + "recursive = true\n" + ZCODE.replace("logs", "logs/deep"), ["overlap"]),
        (ZCODE.replace("~/", ""), ["path", '"logs"']),
        (ZCODE.replace("[[watch]]", "[watch]"), ["[[watch]]"]),
        ('[[watch]]\npath = "~/logs"', ["profile"]),
        ('max_age = "1d"', ["under a [[watch]]"]),
        (b"# caf\xe9", ["UTF-8"]),
    ],
)
def test_errors_name_the_file_the_key_and_the_value(tmp_path, text, expected):
    with pytest.raises(ConfigError) as error:
        load(tmp_path, text)
    assert all(part in str(error.value) for part in ["c.toml", *expected])


def test_amounts_as_people_type_them():
    sizes = ["2GiB", "2 GB", "2g", "1.5G", "512 b", "OFF"]
    assert list(map(parse_size, sizes)) == [2 * GiB, 2 * 10**9, 2 * GiB, 3 * GiB // 2, 512, None]
    durations = ["30d", "12h", "90min", "2w", "1.5 hours", "off"]
    assert list(map(parse_duration, durations)) == [30 * 86400, 43200, 5400, 14 * 86400, 5400, None]


@pytest.mark.parametrize("parse", [parse_size, parse_duration])
@pytest.mark.parametrize("text", ["5m", "30", "-1G", "-1d", "", "1,5G", "nan", "1e9", "2 parsecs"])
def test_ambiguous_amounts_are_refused_with_an_example(parse, text):
    with pytest.raises(ValueError, match="Write"):
        parse(text)
