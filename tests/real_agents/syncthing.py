"""The real Claude Code carries a conversation to another home and back, through two real Syncthings.

Run it with `tests/real_agents/run -m tests.real_agents.syncthing`. It needs `syncthing`, and takes about five
minutes, since each home's service syncs at its usual pace.
"""

import os
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support.acts import COMMAND
from tests.support.real_programs import ClaudeCode, why_unavailable
from tests.support.scripted_model import serving
from tests.support.waiting import eventually

FIVE_MINUTES = 300
DEVICE = '<device id="{}"><address>tcp://127.0.0.1:{}</address></device>'
SETTINGS = """<configuration version="36">
<folder id="sessions" path="{folder}" fsWatcherEnabled="true" fsWatcherDelayS="1" rescanIntervalS="10">
{members}</folder>
{devices}
<gui enabled="false"/>
<options>
<listenAddress>tcp://127.0.0.1:{port}</listenAddress>
<globalAnnounceEnabled>false</globalAnnounceEnabled><localAnnounceEnabled>false</localAnnounceEnabled>
<relaysEnabled>false</relaysEnabled><natEnabled>false</natEnabled><stunKeepaliveStartS>0</stunKeepaliveStartS>
<urAccepted>-1</urAccepted><crashReportingEnabled>false</crashReportingEnabled>
<autoUpgradeIntervalH>0</autoUpgradeIntervalH><reconnectionIntervalS>5</reconnectionIntervalS>
</options>
</configuration>"""


class Home:
    def __init__(self, path, port, model):
        self.path, self.port, self.folder = path, port, path / "Sync"
        self.folder.mkdir(parents=True)
        self.enter()
        self.claude, self._settings = ClaudeCode(model), f"--home={path / 'syncthing'}"
        subprocess.run(["syncthing", "generate", self._settings], check=True, capture_output=True)
        self.device = subprocess.check_output(
            ["syncthing", "serve", self._settings, "--device-id"], text=True
        ).strip()

    def enter(self):
        os.environ.update(HOME=str(self.path), ROLLOUTD_SOCKET=str(self.path / "s"))

    @contextmanager
    def running(self, homes):
        self.enter()
        (self.path / "syncthing/config.xml").write_text(
            SETTINGS.format(
                folder=self.folder,
                port=self.port,
                members="".join(f'<device id="{each.device}"/>' for each in homes),
                devices="".join(DEVICE.format(each.device, each.port) for each in homes),
            )
        )
        subprocess.run([*COMMAND, "enable", "claude-code", "--yes"], check=True, capture_output=True)
        subprocess.run([*COMMAND, "sync", self.folder, "--yes"], check=True, capture_output=True)
        syncthing = ["syncthing", "serve", self._settings, "--no-browser", "--no-restart", "--no-upgrade"]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with (
            subprocess.Popen(syncthing, **quiet) as one,
            subprocess.Popen([*COMMAND, "run"], **quiet) as other,
        ):
            try:
                yield
            finally:
                one.terminate()
                other.terminate()

    def goes_on(self, word, prompt):
        """Waits until `rolloutd resume WORD` works here, and returns what the model then hears."""
        self.enter()
        began = time.monotonic()

        def resumes():
            time.sleep(3)
            return (
                self.claude.resume_through_rolloutd(
                    word, "--in", self.claude.project, "--", "-p", prompt
                ).wait(120)
                == 0
            )

        eventually(resumes, 2 * FIVE_MINUTES)
        print(f"{self.path.name} resumed after {time.monotonic() - began:.0f} s", flush=True)
        return str(self.claude.model.heard[-1])


def main():
    assert not (reason := why_unavailable()), reason
    for name in [each for each in os.environ if each.startswith(("XDG_", "CLAUDE_", "ROLLOUTD_"))]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as top, serving() as model, ExitStack() as running:
        homes = laptop, desktop = [
            Home(Path(top, name), port, model) for name, port in (("laptop", 22001), ("desktop", 22002))
        ]
        for each in homes:
            running.enter_context(each.running(homes))
        laptop.claude.say("Count the walruses.\nshell: seq 1 400")
        heard = desktop.goes_on("walruses", "Now the penguins.")
        assert all(each in heard for each in ("Count the walruses", "399", str(desktop.claude.project))), (
            heard
        )
        heard = laptop.goes_on("penguins", "And now?")
        assert all(each in heard for each in ("Count the walruses", "Now the penguins", "And now?"))
        assert [len(list(each.claude.home.glob("projects/*/*.jsonl"))) for each in homes] == [1, 1]
    print("The conversation went there and back.")


main()
