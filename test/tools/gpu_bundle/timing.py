"""Times fxc, and a plain copy of as many bytes. peers.py times PyTorch in the same two ways."""

from collections.abc import Callable
from dataclasses import dataclass

from gpu_bundle.driver import median_seconds
from gpu_bundle.runner import Runner

_BEYOND_CACHES = 256 << 20


@dataclass(frozen=True)
class Effort:
    """A round is one call on each of several sets of tensors, which together do not fit in the L2 cache."""

    most_sets: int = 32
    rounds: int = 10
    samples: int = 9

    def sets(self, call_bytes: int) -> int:
        return min(self.most_sets, -(-_BEYOND_CACHES // call_bytes))

    def microseconds(self, queue_round: Callable[[], object], wait: Callable[[], object], sets: int) -> float:
        return 1e6 * median_seconds(queue_round, wait, self.rounds, self.samples) / sets


def time_fxc(runner: Runner, effort: Effort) -> dict[str, float]:
    driver, inputs = runner.driver, runner.workload.generate(runner.workload.inputs)
    calls = [runner.bind(inputs)]
    size = calls[0].size()
    calls += [runner.bind(inputs) for _ in range(effort.sets(size) - 1)]

    def run_round() -> None:
        for call in calls:
            runner.queue(call)

    figures = {"bytes": size, "fxc_called": effort.microseconds(run_round, driver.wait, len(calls))}
    figures["fxc"] = effort.microseconds(driver.capture(run_round), driver.wait, len(calls))

    def copy_round() -> None:
        for call in calls:
            driver.call("cuMemcpyDtoDAsync_v2", call.outputs[0].data, call.inputs[0].data, size // 2, driver.stream)

    if runner.workload.kind == "memory":  # one input, and one output of its size
        figures["copy"] = effort.microseconds(driver.capture(copy_round), driver.wait, len(calls))
    return figures
