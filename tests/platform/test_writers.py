import ctypes
import errno
import fcntl
import os
import subprocess
import sys

import pytest

from rolloutd.platform import descriptors, disk, writers
from tests.support.acts import cli, history
from tests.support.logs import conversation, temporaries, write_log

DATA = b"".join(conversation(20))


@pytest.mark.skipif(sys.platform != "linux", reason="leases")
def test_a_filesystem_that_refuses_every_lease_counts_as_having_none(folder, monkeypatch):
    real = fcntl.fcntl

    def as_on_nfs(fd, command, *arguments):
        if command == fcntl.F_SETLEASE:
            raise OSError(errno.EAGAIN, os.strerror(errno.EAGAIN))
        return real(fd, command, *arguments)

    monkeypatch.setattr(fcntl, "fcntl", as_on_nfs)
    monkeypatch.setattr(writers, "_leases_by_device", {})
    source = folder / "model-io-a.jsonl"
    write_log(source, DATA)
    cli("compact")
    assert source.stat().st_size < len(DATA) and history(source) == DATA and temporaries(folder) == []
    assert "no leases here" in cli("doctor").stdout


@pytest.mark.parametrize(("mode", "writes"), [("ab", True), ("rb", False)])
def test_without_leases_a_writer_is_found_under_any_name_and_a_reader_is_not(
    tmp_path, no_leases, mode, writes
):
    path, other_name = tmp_path / "log", tmp_path / "LOG too"
    path.touch()
    other_name.hardlink_to(path)
    with other_name.open(mode) as handed_over:
        holder = subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=[handed_over.fileno()])
    with holder, disk.open_file(path) as file:
        assert writers.is_open(file) == writes and writers.is_open(file, readers_too=True)
    assert writers.open_among([path]) == set()


def test_a_batch_shares_one_scan(folder, no_leases, monkeypatch):
    scans, name = [], "_on_macos" if sys.platform == "darwin" else "_on_linux"
    monkeypatch.setattr(descriptors, name, lambda *_: scans.append(1) or [])
    monkeypatch.setattr(descriptors, "_SHARED_FOR", 9)
    for number in range(12):
        write_log(folder / f"model-io-{number}.jsonl", DATA)
    cli("compact")
    assert 2 <= len(scans) <= 6


class VnodeFdInfo(ctypes.Structure):
    """Field by field as sys/proc_info.h has it, so that the compiler's rules give the offsets."""

    u16, u32, i64 = ctypes.c_uint16, ctypes.c_uint32, ctypes.c_int64
    _fields_ = (
        *(("openflags", u32), ("status", u32), ("offset", i64), ("type", u32), ("guardflags", u32)),
        *(("dev", u32), ("mode", u16), ("nlink", u16), ("ino", i64), ("uid", u32), ("gid", u32)),
        *(("times", i64 * 8), ("size", i64), ("blocks", i64), ("more", u32 * 4), ("spare", i64 * 2)),
        *(("vi_type", u32), ("pad", u32), ("fsid", u32 * 2)),
    )


class Libproc:
    """Process 7 refuses all. Process 8 has a socket, a file that refuses, a reader and a writer."""

    def proc_listallpids(self, buffer, size):
        if buffer:
            buffer[0], buffer[1] = 7, 8
        return 2

    def proc_pidinfo(self, process, flavour, argument, buffer, size):
        table = bytes((ctypes.c_int * 8)(3, 2, 4, 1, 5, 1, 6, 1)) if process == 8 else b""
        if buffer:
            buffer[: len(table)] = table
        return len(table)

    def proc_pidfdinfo(self, process, number, flavour, buffer, size):
        assert size == ctypes.sizeof(VnodeFdInfo) and number != 3
        buffer[:size] = bytes(VnodeFdInfo(openflags=1 if number == 5 else 0xA, dev=9, ino=100 + number))
        return 0 if number == 4 else size


def test_the_macos_scan_reads_the_kernels_structures_and_outlives_refusals():
    assert list(descriptors._on_macos(Libproc())) == [(8, (9, 105), False), (8, (9, 106), True)]
