"""What a workload must do on the GPU to count as right."""

from collections.abc import Callable, Iterator

import fxc

from gpu_bundle.graph import Tensor, Value
from gpu_bundle.reference import difference, evaluate
from gpu_bundle.runner import Runner


def _run(runner: Runner, inputs: dict[Value, Tensor], captured: bool = False) -> list[Tensor]:
    """Queues the workload's calls without a wait, at new addresses. Gives the last outputs, and then the state."""
    call = runner.bind(inputs)
    queue = runner.driver.capture(lambda: runner.queue(call)) if captured else lambda: runner.queue(call)
    for _ in range(runner.workload.calls):
        queue()
    return runner.results(call) + [runner.get_state(name) for name in runner.state]


def _expect(runner: Runner, inputs: dict[Value, Tensor]) -> list[Tensor]:
    given = inputs | runner.weights
    for _ in range(runner.workload.calls):
        outputs = evaluate(runner.workload, given)
    return outputs + [given[name] for name in runner.state]


def _bits(tensors: list[Tensor]) -> list[bytes]:
    return [tensor.values.tobytes() for tensor in tensors]


def _check_bad_indices(runner: Runner, inputs: dict[Value, Tensor], captured: bool) -> Iterator[str]:
    for name, size in runner.workload.indices.items():
        for index in (size, -size - 1, 2**32, -(2**62)):  # 2**32 is in range once it is cut to 32 bits
            spoilt = inputs[name].values.copy()
            spoilt.flat[-1] = index
            try:
                _run(runner, inputs | {name: Tensor(spoilt, "i64")}, captured)
            except fxc.InputError as error:
                if "out of range" not in str(error):
                    raise
            else:
                yield f"the index {index} in {name} is not reported"


def _check_size(runner: Runner, inputs: dict[Value, Tensor], every_way: bool) -> Iterator[str]:
    def set_state() -> None:
        for name in runner.state:
            runner.set_state(name, runner.weights[name])

    runner.restart()
    first = _run(runner, inputs)
    if problem := difference(runner.workload, first, _expect(runner, inputs)):
        yield problem
    ways: list[tuple[str, bool, Callable[[], None]]] = [("with new addresses", False, set_state)]
    if not runner.description["waits"]:
        ways.append(("in a capture", True, runner.restart))
    for way, captured, restart in ways if every_way else ():
        yield from _check_bad_indices(runner, inputs, captured)
        restart()
        if _bits(_run(runner, inputs, captured)) != _bits(first):
            yield f"a run {way} gives other bits than the first"


def find_problem(runner: Runner, every_way: bool) -> str | None:
    """Compares with NumPy at each size. `every_way` also wants bad indices reported, and then the same bits from a
    second run, and from a third inside a CUDA graph of the caller's."""
    for sizes in runner.workload.sizes:
        for problem in _check_size(runner, runner.workload.generate(runner.workload.inputs, sizes), every_way):
            return "".join(f"at {name}={size}, " for name, size in sizes.items()) + problem
    return None


def compare_variants(runners: list[Runner], repeats: int) -> Iterator[str]:
    """Each variant with NumPy, with the first variant, and with its own first result. A mistake in a kernel's
    synchronisation shows only now and then."""
    workload = runners[0].workload
    for runner in runners:
        if problem := find_problem(runner, every_way=True):
            yield f"{runner.variant}: {problem}"
            return
    for sizes in workload.sizes:
        inputs = workload.generate(workload.inputs, sizes)
        baseline = _run(runners[0], inputs)
        for runner in runners[1:]:
            if problem := difference(workload, _run(runner, inputs), baseline):
                yield f"{runner.variant} against {runners[0].variant}, at {sizes}: {problem}"
            if changed := _count_changes(runner, inputs, repeats):
                yield f"{runner.variant}, at {sizes}: {changed} of {repeats} repeats give other bits"


def _count_changes(runner: Runner, inputs: dict[Value, Tensor], repeats: int) -> int:
    call = runner.bind(inputs)

    def once() -> list[bytes]:
        runner.spoil_outputs(call)
        runner.queue(call)
        return [stored.tobytes() for stored in runner.stored_results(call)]

    first = once()
    return sum(once() != first for _ in range(repeats))
