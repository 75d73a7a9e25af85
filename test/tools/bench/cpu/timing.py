"""Times calls in turns, so that a noisy machine slows them alike."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

Call = Callable[[], Any]
Name = TypeVar("Name")
TURN_SECONDS = 0.25
PAUSE_SECONDS = 0.3  # until the last contender's threads have stopped spinning


def seconds_of(call: Call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def median_milliseconds(calls: Mapping[Name, Call], rounds: int) -> dict[Name, float]:
    turns: dict[Name, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(PAUSE_SECONDS)
            samples: list[float] = []
            while len(samples) < 3 or sum(samples) < TURN_SECONDS:
                samples.append(seconds_of(call))
            turns[name].append(statistics.median(samples))
    return {name: 1000 * statistics.median(medians) for name, medians in turns.items()}
