from dataclasses import replace

from rolloutd.archive import frames
from rolloutd.archive.reader import Archive
from rolloutd.archive.state import Position, State
from rolloutd.archive.writer import write_archive
from rolloutd.platform import disk
from rolloutd.platform.scratch import Scratch
from tests.support.acts import archive_of


def forge(path, records, state=None):
    """An archive whose checksums are all right, whatever its records say."""
    frame = frames.Frame()
    for each in records:
        frame.add(each, 10, 1)
    with Scratch(path.with_name("forged")) as scratch:
        write_archive(
            scratch,
            [frame.finish()],
            state or State(end=Position(len(records), len(records), 10 * len(records))),
        )
        scratch.publish(archive_of(path), replace=True)


def with_long_name(archive, name):
    """The bytes of that archive, claiming to be of a log with this name."""
    with disk.open_file(archive) as file, Scratch(archive.with_name("forged")) as scratch:
        old = Archive(file)
        blocks = (file.read(each.at, each.stop - each.at) for each in old.blocks())
        write_archive(scratch, blocks, replace(old.state, long_name=name))
        return scratch.read(0, scratch.length)
