"""Synthetic agent logs, in the shapes and sizes that users report, for the demo, tests and benchmarks."""

from collections.abc import Callable, Iterator
from functools import partial

from rolloutd.synthetic.far_repeats import compactions, interleaved, re_appended
from rolloutd.synthetic.magic_agent import magic_agent
from rolloutd.synthetic.pi_desktop import pi_desktop
from rolloutd.synthetic.prose import Prose
from rolloutd.synthetic.zcode import zcode

WORKLOADS: dict[str, tuple[Callable[..., Iterator[str]], int]] = {
    "zcode": (zcode, 615),
    "zcode-messy": (partial(zcode, messy=True), 900),
    "zcode-bounded": (partial(zcode, bounded=True), 615),
    "magic-agent": (magic_agent, 186_000),
    "pi-desktop": (pi_desktop, 15_786),
    "interleaved": (interleaved, 900),
    "re-appended": (re_appended, 72_000),
    "compactions": (compactions, 6001),
}


def generate(name: str, lines: int | None = None, seed: int = 1, **shape: int) -> Iterator[bytes]:
    """Yield the workload's lines, each with its newline. `shape` goes to its function."""
    make, usual = WORKLOADS[name]
    for line in make(Prose(seed), lines or usual, **shape):
        yield line.encode() + b"\n"
