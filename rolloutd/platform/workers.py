"""Runs a function over items in forked processes, which inherit the caller's locks and end with it."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_Progress = Callable[[int], None]
_REPORT_EVERY = 16 << 20


def map_forked(
    function: Callable[[_Item, _Progress], _Result], items: Sequence[_Item], workers: int, progress: _Progress
) -> list[_Result | None]:
    """Call `function` on each item in forked workers, and return the results in the items' order.

    An item that is left undone because a worker died has None as its result.
    """
    context = multiprocessing.get_context("fork")
    results: list[_Result | None] = [None] * len(items)
    indexes = iter(range(len(items)))
    running: dict[Any, multiprocessing.process.BaseProcess] = {}
    try:
        for _ in range(workers):
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(function, items, theirs, [ours, *running]))
            process.start()
            theirs.close()
            running[ours] = process
            ours.send(next(indexes, None))
        while running:
            ready: list[Any] = wait(running)
            for pipe in ready:
                try:
                    index, value = pipe.recv()
                except (EOFError, OSError):
                    running.pop(pipe).join()
                    pipe.close()
                    continue
                if index is None:
                    progress(value)
                else:
                    results[index] = value
                    pipe.send(next(indexes, None))
    finally:
        for worker in running.values():
            worker.kill()
            worker.join()
    return results


def _serve(
    function: Callable[[_Item, _Progress], _Result],
    items: Sequence[_Item],
    pipe: Connection,
    others: list[Connection],
) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)  # The parent decides when a worker stops.
    for other in others:
        other.close()  # Otherwise the pipe would outlive a killed parent, and we would keep its lock.
    unreported = 0

    def report(size: int) -> None:
        nonlocal unreported
        unreported += size
        if unreported >= _REPORT_EVERY:
            send((None, unreported))
            unreported = 0

    def send(message: object) -> None:
        try:
            pipe.send(message)
        except OSError:
            os._exit(1)

    try:
        while (index := pipe.recv()) is not None:
            send((index, function(items[index], report)))
    except (EOFError, ConnectionError):
        pass
