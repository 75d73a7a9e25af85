#!/usr/bin/env python3
"""Compares random graphs in eager PyTorch with fxc, on a CPU level and on the simulated GPU.

Seeds come in blocks, whose graphs share a library, a CPU level, a default type, and whether they are converted.
"""

import argparse
import contextlib
import itertools
import random
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from eager import LeftOut, as_array  # isort: skip

from arrays import save_tensors
from exported import Archive, python_text
from exported_moves import default_dtype, random_exported_graph
from generator import RUNS, SYMBOLS, Graph, graph_text
from harness import FXC
from levels import LEVELS, obstacle
from moves import random_graph
from stored import builds, check_case, compare

BLOCK = 30
DEFAULT_TYPES = [torch.float32] * 5 + [torch.float64, torch.bfloat16, torch.float16]


@dataclass
class Outcome:
    seed: int
    kind: str
    text: str = ""


def expected_results(graphs: Sequence[Graph], run: int) -> dict[str, np.ndarray]:
    results = {f"output_{k}": value for k, value in enumerate(value for g in graphs for value in g.outputs)}
    results |= {source.value.name: source.value for graph in graphs for source in graph.sources}
    return {name + "~" * (not value.memory.exact): as_array(value.runs[run]) for name, value in results.items()}


def write_case(folder: Path, graphs: Sequence[Graph]) -> None:
    """In the layout that stored.py reads."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.graph").write_text(graph_text(graphs))
    for run in range(RUNS):
        inputs = {"sizes": np.zeros([sizes[run] for sizes in SYMBOLS.values()], bool)}
        inputs |= {source.value.name: as_array(source.given[run]) for graph in graphs for source in graph.sources}
        save_tensors(folder / f"in_{run}.safetensors", inputs)
        save_tensors(folder / f"expected_{run}.safetensors", expected_results(graphs, run))


def evaluated_on(device: str, seed: int) -> tuple[Graph, Outcome]:
    """The host's values stay if eager on the device lacks an op, such as an integer matmul, or gives other results,
    as for a cast out of range. This is settled before fxc runs, since a second try could hide a race."""
    on_host, graph = random_graph(seed), random_graph(seed)
    try:
        graph.evaluate_on(device)
        for run in range(RUNS):
            got = expected_results([graph], run)
            for key, wanted in expected_results([on_host], run).items():
                compare(got[key], wanted, not key.endswith("~"), key)
    except (RuntimeError, AssertionError) as reason:
        return on_host, Outcome(seed, "agreed with the host only", str(reason))
    return graph, Outcome(seed, "agreed")


def check_text(seeds: Sequence[int], level: str, folder: Path, eager: str | None) -> list[Outcome]:
    pairs = [evaluated_on(eager, seed) if eager else (random_graph(seed), Outcome(seed, "agreed")) for seed in seeds]
    write_case(folder, [graph for graph, _ in pairs])
    check_case(folder, level)
    return [outcome for _, outcome in pairs]


def check_exported(seeds: Sequence[int], level: str, folder: Path) -> list[Outcome]:
    draws, failures = random.Random(seeds[0] // BLOCK), {}
    with default_dtype(draws.choice(DEFAULT_TYPES)):
        graphs = [random_exported_graph(seed) for seed in seeds]
        (folder / "graphs.txt").write_text("\n".join(map(python_text, graphs)))
        archive = Archive.write(graphs, folder / "model.pt2")
        source = archive.converted() if draws.random() < 0.3 else archive.path
        for name, model in builds(source, level, unfused=draws.random() < 0.15):
            for k, problem in archive.differences(model):
                failures.setdefault(k, Outcome(seeds[k], "failed", f"{source.name}, {name}, {problem}"))
    outcomes = {k: Outcome(seed, "agreed") for k, seed in enumerate(seeds)}
    outcomes |= {k: Outcome(seeds[k], "agreed with the trace only", text) for k, text in archive.misrecorded.items()}
    return list((outcomes | failures).values())


def check_in(folder: Path, seeds: Sequence[int], level: str, options: argparse.Namespace) -> list[Outcome]:
    return check_text(seeds, level, folder, options.eager) if options.text else check_exported(seeds, level, folder)


def check(seeds: Sequence[int], level: str, options: argparse.Namespace) -> Iterator[Outcome]:
    """A problem that names no graph is narrowed down by halves."""
    with tempfile.TemporaryDirectory() as scratch:
        try:
            yield from check_in(Path(scratch), seeds, level, options)
            return
        except LeftOut as error:
            whole = Outcome(seeds[0], "not exported", str(error))
        except AssertionError as error:
            command, exited, message = str(error).partition("exited 1:")
            is_refused = exited and not options.text and command.startswith((f"{FXC} compile ", f"{FXC} convert "))
            whole = Outcome(seeds[0], "refused" if is_refused else "failed", message or str(error))
    if len(seeds) > 1:
        middle = len(seeds) // 2
        parts = [*check(seeds[:middle], level, options), *check(seeds[middle:], level, options)]
        if not all(part.kind.startswith("agreed") for part in parts):
            yield from parts
            return
        yield from parts[1:]
        whole.text = f"with the next {len(seeds) - 1}: {whole.text}"
    yield whole


def keep(seed: int, level: str, options: argparse.Namespace) -> None:
    folder = options.keep / str(seed)
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(AssertionError, LeftOut):
        check_in(folder, [seed], level, options)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the first graph")
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--text", action="store_true", help="write .graph files, and export nothing")
    parser.add_argument("--eager", metavar="DEVICE", help="with --text, compare with eager there, such as on cuda")
    parser.add_argument("--cpu", choices=[*LEVELS, "native"], help="by default each in turn that can run here")
    parser.add_argument("--keep", type=Path, help="write each graph that does not agree below this folder")
    parser.add_argument("--store", type=Path, help="only write the graphs, as one .graph file, to this folder")
    options = parser.parse_args()
    torch.set_num_threads(1)

    seeds = range(options.seed, options.seed + options.count)
    if options.store:
        write_case(options.store, [random_graph(seed) for seed in seeds])
        return 0
    counts: Counter[str] = Counter()
    for block, group in itertools.groupby(seeds, lambda seed: seed // BLOCK):
        level = LEVELS[block % len(LEVELS)]
        level = options.cpu or ("native" if obstacle(level) else level)
        for outcome in check(list(group), level, options):
            counts[outcome.kind] += 1
            if outcome.kind != "agreed":
                print(f"seed {outcome.seed}: {outcome.kind}: {' '.join(outcome.text.split())[:500]}", flush=True)
                if options.keep:
                    keep(outcome.seed, level, options)
    print(", ".join(f"{count} {kind}" for kind, count in counts.most_common()))
    return int(counts["failed"] > 0 or counts["agreed"] + counts["agreed with the host only"] < 0.9 * len(seeds))


if __name__ == "__main__":
    sys.exit(main())
