"""`zcode-messy` appended line by line under a daemon with `max_file_size = "16MiB"`."""

import time

from benchmarks.bench import check_replay, heading, on_disk, row
from benchmarks.service import daemon, wait_until_done


def run(bench):
    original = bench.workload("zcode-messy")
    heading("Pause between lines", "Written in", "Rotations", "Folder at its largest", "At the end")
    for pause in (0.1, 0.02, 0):
        folder, largest = bench.folder(), 0
        source = folder / "model-io-a.jsonl"
        (bench.root / "log").write_text("")
        with daemon(bench, folder, 'max_file_size = "16MiB"'), original.open("rb") as lines:
            wait_until_done(0)
            began = time.perf_counter()
            for line in lines:
                with source.open("ab") as file:
                    file.write(line)
                largest = max(largest, on_disk(folder))
                time.sleep(pause)
            took = time.perf_counter() - began
            wait_until_done(1)
        check_replay(source, original)
        rotations = (bench.root / "log").read_text().count(" rotated ")
        row(
            f"{pause} s",
            f"{took:.0f} s",
            rotations,
            f"{largest / 1e6:,.0f} MB",
            f"{on_disk(folder) / 1e6:.0f} MB",
        )
