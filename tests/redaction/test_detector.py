"""Every key here is made up at run time, so that no scanner flags this file."""

import base64
import json
import random
import re
import string
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from rolloutd.errors import RefusedError
from rolloutd.search import detector
from rolloutd.search.detector import Detector, Likely


def noise(length, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(alphabet, k=length))


def marker(edge):
    return f"-----{edge} RSA PRIVATE " + "KEY-----"


def record(text):
    return json.dumps({"type": "user", "content": text})


ANTHROPIC = "sk-ant-" + f"api03-{noise(93)}AA"
GITHUB = "github_" + f"pat_11{noise(20)}_{noise(59)}"
PASSWORD = noise(18)
PEM_LINES = textwrap.wrap(base64.b64encode(random.Random(0).randbytes(600)).decode(), 64)
PEM = "\n".join([marker("BEGIN"), *PEM_LINES, marker("END")])
KEYS = [
    Likely("Anthropic API key", ANTHROPIC),
    Likely("GitHub fine grained token", GITHUB),
    Likely("Google API key", "AIza" + noise(35)),
    Likely("Hugging Face access token", "hf_" + noise(34, string.ascii_letters)),
    Likely("Private key", PEM),
]


@pytest.fixture(scope="module")
def find(request, tmp_path_factory):
    # Compiling the rules takes seconds, so keep them from run to run.
    cache = getattr(request.config, "cache", None)
    folder = cache.mkdir("secret-rules") if cache else tmp_path_factory.mktemp("secret-rules")
    folder.chmod(0o700)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KF_RULE_CACHE_DIR", str(folder))
        loaded = Detector()
    return lambda data: set(loaded.find(data.encode() if isinstance(data, str) else data))


def values(found):
    return {each.value for each in found}


def test_a_key_is_found_whole_however_it_is_escaped(find):
    for key in KEYS:
        for around in ("{}", "out:\n{}\nnext", 'f("{}")', "1\t{}\r\n", "2→{}", "\x1b[32m{}\x1b[0m"):
            text = around.format(key.value)
            for data in (text, record(text), record(record(text)), record(text).replace("/", "\\/")):
                assert find(data) == {key}, (key.kind, around)


def test_punctuation_after_a_key_does_not_hide_it(find):
    for after in (".", ". Then", ", and", ")", "</key>", "&page=2", "**", "。"):
        assert values(find(record(f"use {ANTHROPIC}{after}"))) == {ANTHROPIC}, after


def test_only_the_password_of_a_url_or_command_is_reported(find):
    for password in (PASSWORD, f"{PASSWORD}!é&{noise(9)}"):
        for scheme in ("postgres", "mongodb+srv", "https"):
            assert values(find(record(f"{scheme}://app:{password}@db.acme.io/app\n"))) == {password}
    assert values(find(record(f'curl -u "bob:{PASSWORD}" https://acme.io'))) == {PASSWORD}


def test_a_token_in_a_url_goes_by_its_own_name(find):
    assert find(f"https://bob:{GITHUB}@git.acme.io/x.git") == {KEYS[1]}


def test_an_aws_secret_needs_its_label(find):
    key_id, secret = "AKIA" + noise(16, string.ascii_uppercase + "234567"), noise(40)
    assert values(find(record(f"id = {key_id}\naws_secret_access_key = {secret}\n"))) == {key_id, secret}
    assert values(find(record(f"AWS_SECRET_ACCESS_KEY={secret}"))) == {secret}
    assert find(record(f"cache_key = {secret}")) == set()


def test_placeholders_and_short_or_overwritten_values_are_left_alone(find):
    overwritten = ("REDACTED", "REDACTED".ljust(18, "*"))
    for password in (
        "password",
        "postgres",
        "${DB_PASS}",
        "<Your1Secret>",
        "$DB_PASS1",
        noise(7),
        *overwritten,
    ):
        assert find(record(f"postgres://app:{password}@db.acme.io/app")) == set(), password
        assert find(record(f"curl -u 'bob:{password}' https://acme.io")) == set(), password


def test_a_private_key_with_line_numbers_is_reported_line_by_line(find):
    for gutter in ("{:6}→", "{:6}\t", "    ", "-"):
        listing = "\n".join(gutter.format(n) + line for n, line in enumerate(PEM.splitlines(), 1))
        assert values(find(record(listing))) == set(PEM_LINES)


def test_talk_between_two_markers_is_not_a_private_key(find):
    talk = [f"It starts with {marker('BEGIN')}", f"Run this: {noise(80)}", f"and ends with {marker('END')}"]
    assert find("\n".join(map(record, talk))) == set()
    assert values(find("\n".join(map(record, [*talk[:2], PEM])))) == {PEM}


def test_a_private_key_in_a_json_file_is_reported_without_the_file(find):
    file = json.dumps({"type": "service_account", "private_key": PEM, "auth_provider_x509_cert_url": "x"})
    assert values(find(record(file))) == {PEM}


def test_a_key_is_found_wherever_a_long_line_is_cut(find):
    for length in range(65_515, 65_540):
        assert values(find(" " * length + json.dumps(json.dumps(f"\n→{ANTHROPIC}")))) == {ANTHROPIC}


def test_a_private_key_is_found_wherever_a_long_text_is_cut(find):
    for lines in range(6400, 6600, 20):
        assert values(find("some text\n" * lines + PEM + "\nmore text" * 200)) == {PEM}


def test_any_bytes_can_be_searched(find):
    assert find(b"") == set()
    for junk in (b"\xff\xfe", b"a\0" * 900, b"\\ud800\\u12 \\", random.Random(0).randbytes(50_000)):
        assert values(find(junk + f" {ANTHROPIC} ".encode() + junk)) == {ANTHROPIC}


def test_a_missing_library_is_refused_with_the_command_that_installs_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "kingfisher_sdk", None)
    with pytest.raises(RefusedError, match=r"pip install '\.\[secrets\]'"):
        Detector()


def test_importing_the_module_does_not_load_the_library():
    code = "import sys, rolloutd.search.detector; sys.exit('kingfisher_sdk' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_nothing_that_can_call_out_is_taken_from_the_library():
    sources = "".join(path.read_text() for path in Path(detector.__file__).parents[1].rglob("*.py"))
    assert set(re.findall(r"(?:from|import) kingfisher.*", sources)) == {
        "from kingfisher_sdk import Finding",
        "from kingfisher_sdk import Rules, Scanner",
    }
