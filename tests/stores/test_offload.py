import json
import subprocess
import sys
from contextlib import suppress
from itertools import count

import pytest

from rolloutd.stores.offloaded.read import ATTACHMENTS
from tests.support.acts import cli, cli_json
from tests.support.faults import Crash, LateWriter, Point, intercepted
from tests.support.logs import append, compact_json, snapshot, temporaries, write_log
from tests.support.transcripts import PICTURES, image
from tests.support.transcripts import TRANSCRIPT as LINES
from tests.support.workloads import results_with

DATA = b"".join(LINES)
LATER = b'{"type":"message","role":"user"}\n'


@pytest.fixture
def transcript(home):
    path = home / ".pi-desktop/sessions/s1.jsonl"
    write_log(path, DATA)
    return path


def test_images_become_files_stored_once_and_come_back_exactly(transcript):
    caches = [transcript.with_name(name) for name in ("s1.layout", "s1.jsonl.layout", "s2.layout")]
    for cache in caches:
        cache.touch()
    planned = cli_json("offload", "s1", "--dry-run")
    assert transcript.read_bytes() == DATA and not (transcript.parent / ATTACHMENTS).exists()
    assert "instead of the picture" in cli("offload", "s1").stderr
    light = transcript.read_bytes().splitlines(keepends=True)
    assert planned["images"] == 3 and planned["size_after"] == transcript.stat().st_size < len(DATA) / 10
    assert sorted(each.read_bytes() for each in (transcript.parent / ATTACHMENTS).glob("*.png")) == sorted(
        PICTURES
    )
    block = json.loads(light[1])["blocks"][0]["result"]["content"][1]
    assert block["type"] == "text" and str(transcript.parent / ATTACHMENTS) in block["text"]
    assert (light[0], light[3]) == (LINES[0], LINES[3]) and [each.exists() for each in caches] == [
        False,
        False,
        True,
    ]
    caches[0].touch()
    cli("offload", "s1", "--undo")
    assert transcript.read_bytes() == DATA and not caches[0].exists() and temporaries(transcript.parent) == []


def test_undo_works_after_the_app_has_edited_appended_and_sorted(transcript):
    cli("offload", transcript)
    lines = transcript.read_bytes().replace(b'"state":"pending"', b'"state":"done"').splitlines(keepends=True)
    lines[2] = json.dumps(json.loads(lines[2]), sort_keys=True).encode() + b"\n"
    write_log(transcript, [*lines, LATER])
    cli("offload", transcript, "--undo")
    lines = transcript.read_bytes().splitlines(keepends=True)
    assert lines[1] == LINES[1].replace(b"pending", b"done") and lines[4] == LATER
    assert json.loads(lines[2]) == json.loads(LINES[2])


def test_images_elsewhere_than_in_a_tool_result_stay(transcript):
    data = write_log(transcript, [LINES[0], compact_json({"type": "message", "blocks": [image(0)]}) + b"\n"])
    assert cli_json("offload", transcript)["images"] == 0 and transcript.read_bytes() == data


@pytest.mark.parametrize("harm", ["missing", "altered", "a link", "a path"])
def test_a_bad_attachment_changes_nothing(transcript, tmp_path, harm):
    cli("offload", transcript)
    attachment = next((transcript.parent / ATTACHMENTS).iterdir())
    outside = attachment.rename(transcript.parent / attachment.name)
    if harm == "altered":
        attachment.write_bytes(b"other")
    elif harm == "a link":
        attachment.symlink_to(outside)
    elif harm == "a path":
        write_log(transcript, transcript.read_bytes().replace(b'"file":"', b'"file":"../'))
    before = snapshot(transcript.parent)
    cli("offload", transcript, "--undo", expect=1)
    assert snapshot(transcript.parent) == before


@pytest.mark.parametrize("leases", [True, False])
def test_it_refuses_while_the_app_runs(home, transcript, request, leases):
    if not leases:
        request.getfixturevalue("no_leases")
    code = "import sys; file = open(sys.argv[1], 'a'); print(flush=True); sys.stdin.read()"
    with subprocess.Popen(
        [sys.executable, "-c", code, home / ".pi-desktop/pi.sqlite"], stdin=-1, stdout=-1
    ) as app:
        app.stdout.readline()
        assert "is running" in cli("offload", transcript, expect=1).stderr
    assert transcript.read_bytes() == DATA
    cli("offload", transcript)


def test_it_refuses_other_agents_logs(home):
    write_log(home / ".claude/projects/p/a.jsonl", DATA)
    assert "not a PI-Desktop" in cli("offload", home / ".claude/projects/p/a.jsonl", expect=1).stderr


@pytest.mark.parametrize("event", ["crash", "append"])
def test_a_crash_or_a_write_at_any_point_loses_nothing(tmp_path, event):
    for index in count():
        transcript = tmp_path / str(index) / "s.jsonl"
        write_log(transcript, DATA)
        point = Point(index, lambda path=transcript: event == "append" and append(path, LATER))

        def before(name, arguments, point=point):
            point(name, arguments)
            if point.reached and event == "crash":
                raise Crash

        with intercepted(before), suppress(Crash):
            cli("offload", transcript, expect=None)
        if not point.reached:
            assert index > 10
            return
        cli("offload", transcript, "--undo")
        assert transcript.read_bytes() == DATA + LATER * (event == "append")
        assert temporaries(transcript.parent) == []


def test_a_late_write_cancels_it(transcript, fast_clock):
    writer = LateWriter(transcript)

    def write_once(_):
        fast_clock.on_sleep = lambda _: None
        writer.write(LATER)

    fast_clock.on_sleep = write_once
    assert "put back" in cli("offload", transcript, expect=1).stderr
    assert transcript.read_bytes() == DATA + LATER and temporaries(transcript.parent) == []


def as_the_app_stores(result, call="c1"):
    """Its store sorts the keys, and its JavaScript does not."""
    block = {"type": "tool_call", "callId": call, "result": result, "text": compact_json(result).decode()}
    return (
        compact_json(json.loads(json.dumps({"type": "message", "blocks": [block]}, sort_keys=True))) + b"\n"
    )


@pytest.mark.parametrize(
    "result", [*results_with(image(0)["data"]), {"content": [image(0), image(1), image(0)]}]
)
def test_every_copy_goes_and_the_two_spellings_agree(transcript, result):
    data = write_log(transcript, [LINES[0], as_the_app_stores(result)])
    assert cli_json("offload", transcript)["base64_left"] == 0 and transcript.stat().st_size < 6000
    (block,) = json.loads(transcript.read_bytes().splitlines()[1])["blocks"]
    assert json.loads(block["text"]) == block["result"]
    assert {each["type"] for each in block["result"]["content"]} == {"text"}
    quoted = as_the_app_stores({"content": [{"type": "text", "text": block["text"]}]}, call="c2")
    write_log(transcript, transcript.read_bytes().replace(b'"message"', b'"edited"') + quoted)
    cli("offload", transcript, "--undo")
    assert transcript.read_bytes() == data.replace(b'"message"', b'"edited"') + quoted


def test_what_an_earlier_release_left_in_the_text_goes_too(transcript):
    line = as_the_app_stores({"content": [image(0)]})
    write_log(transcript, [LINES[0], line.replace(b'"text":', b'"hidden":')])
    cli("offload", transcript)
    write_log(transcript, transcript.read_bytes().replace(b'"hidden":', b'"text":'))
    assert cli_json("offload", transcript)["base64_left"] == 0
    cli("offload", transcript, "--undo")
    assert transcript.read_bytes() == LINES[0] + line


def test_a_folder_is_taken_whole_and_its_attachments_count_as_disk_use(home, transcript):
    own_table = as_the_app_stores({"binaryStorage": {"data": [image(1)["data"]]}})
    write_log(transcript.with_name("s2.jsonl"), DATA + own_table)
    reports = cli_json("offload", home / ".pi-desktop")["transcripts"]
    assert [(each["images"], each["base64_left"]) for each in reports] == [(3, 0), (3, 240_000)]
    used = sum(each.stat().st_blocks * 512 for each in snapshot(transcript.parent))
    assert cli_json("ls")["totals"]["disk_size"] == cli_json("scan")["totals"]["disk_size"] == used
    cli("restore", "--all")
    assert transcript.read_bytes() == DATA
