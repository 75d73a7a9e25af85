"""A kernel's fault fails all CUDA work until its process ends, so each piece of work gets a process of its own."""

import multiprocessing
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

Record = dict[str, Any]


def _serve(work: Callable[[], Record], results: Connection) -> None:
    results.send(work())


def in_own_process(work: Callable[[], Record], seconds: float) -> Record:
    """What the work returns, or a record with a problem if it crashes or takes longer than that."""
    # CUDA does not survive a fork, so the forks are of a new process, which has only imported NumPy.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["numpy"])
    reader, writer = context.Pipe(duplex=False)
    process = context.Process(target=_serve, args=(work, writer))
    process.start()
    writer.close()
    try:
        if not reader.poll(seconds):
            return {"problems": [f"no result after {seconds:g} seconds"]}
        try:
            record: Record = reader.recv()
        except EOFError:
            record = {"problems": []}
        process.join(seconds)
        if process.exitcode != 0:
            record["problems"].append(f"its process ended with status {process.exitcode}")
        return record
    finally:
        process.kill()
        process.join()
        reader.close()
