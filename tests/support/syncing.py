"""Machines that sync through one folder."""

from tests.support.secrets import files_that_hold


def joining(machine, folder):
    machine.share = folder / machine.report("sync", folder, "--yes")["machine"]
    return machine


def level(*machines):
    for each in (*machines, *machines):
        each.run("sync")


def contents(folder):
    return {each: each.read_bytes() for each in folder.rglob("*") if each.is_file()}


def holders(shared, core):
    return [each for each in files_that_hold(core, [shared]) if each.is_relative_to(shared)]
