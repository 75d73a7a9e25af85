#!/usr/bin/env python3
"""Times SmolLM2-135M's prompt and its later tokens in fxc and in llama.cpp, and prints Markdown tables."""

import argparse
import ctypes
import logging
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import fxc
import language_model
import llama_cpp
import numpy as np
import torch
from driver import compile_archive, option_parser, print_heading, print_row, set_up_torch, three_digits
from kept_models import kept
from timing import median_milliseconds
from torch import Tensor

PROMPT, STEPS, SLOTS = 256, 32, 2048
EARLY_POSITION, FEW_SLOTS, MANY_SLOTS = 16, 256, 8192
DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}
# Each form that both have, with llama.cpp's name for it.
PEER_TYPES = {"f32": "f32", "int8": "Q8_0", "int4": "Q4_0"}
# The mean Kullback-Leibler divergence from eager in f32. llama.cpp's cache is f16, and bf16 rounds every activation.
MOST_DIVERGENCE = {"f32": 1e-4, "bf16": 1e-2, "int8": 2e-2, "int4": 0.5}

# Takes tokens and the position of the first, forgets what lay there or later, and gives the logits after the last.
Decoder = Callable[[list[int], int], np.ndarray]


def with_fxc(form: str, slots: int, options: argparse.Namespace) -> Decoder:
    dtype, flags = (form, []) if form in DTYPES else ("f32", ["--quantize", form])
    archive = kept(options.build, f"smollm2_{dtype}_{slots}.pt2", language_model.write_archive, DTYPES[dtype], slots)
    with tempfile.TemporaryDirectory() as folder:
        library = compile_archive(archive, Path(folder), options, *flags)
        model = fxc.load(library, device="cpu", threads=options.threads)
    return lambda tokens, start: model(np.array(tokens), np.arange(start, start + len(tokens)))


def write_quantized_gguf(path: Path, source: Path, kind: str) -> None:
    request = llama_cpp.llama_model_quantize_default_params()
    request.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
    if llama_cpp.llama_model_quantize(bytes(source), bytes(path), ctypes.byref(request)):
        sys.exit(f"{source}: llama.cpp cannot quantize it to {kind}")


class LlamaCpp:
    """A Decoder with llama.cpp's default settings, but for the threads and the size of the cache."""

    def __init__(self, kind: str, options: argparse.Namespace) -> None:
        path = kept(options.build, "smollm2_f32.gguf", language_model.write_gguf)
        logging.getLogger("llama-cpp-python").setLevel(logging.ERROR)
        llama_cpp.llama_backend_init()
        if kind != "f32":
            path = kept(options.build, f"smollm2_{kind}.gguf", write_quantized_gguf, path, kind)
        model = llama_cpp.llama_model_load_from_file(bytes(path), llama_cpp.llama_model_default_params())
        settings = llama_cpp.llama_context_default_params()
        settings.n_threads = settings.n_threads_batch = options.threads
        settings.n_ctx = SLOTS
        self.context = model and llama_cpp.llama_init_from_model(model, settings)
        if not self.context:
            sys.exit(f"{path}: llama.cpp cannot load it")
        self.cache = llama_cpp.llama_get_memory(self.context)
        self.vocabulary_size = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(model))

    def __call__(self, tokens: list[int], start: int) -> np.ndarray:
        llama_cpp.llama_memory_seq_rm(self.cache, 0, start, -1)
        array = np.ctypeslib.as_ctypes(np.array(tokens, np.int32))  # the batch only points to it
        if status := llama_cpp.llama_decode(self.context, llama_cpp.llama_batch_get_one(array, len(tokens))):
            sys.exit(f"llama_decode returned {status} at position {start}")
        logits = llama_cpp.llama_get_logits_ith(self.context, -1)
        return np.array(np.ctypeslib.as_array(logits, [self.vocabulary_size]))


def one_at_a_time(decoder: Decoder, text: list[int], start: int) -> list[np.ndarray]:
    return [decoder([token], position) for position, token in enumerate(text[start:], start)]


def checked_divergence(name: str, decoder: Decoder, form: str, text: list[int], prompt: int, eager: Tensor) -> float:
    """Over the predictions after the prompt and after each later token. Leaves the text in the decoder's cache."""
    logits = torch.from_numpy(np.stack([decoder(text[:prompt], 0), *one_at_a_time(decoder, text, prompt)]))
    ours, theirs = (each.double().log_softmax(-1) for each in (logits, eager[prompt - 1 : len(text)]))
    divergence = float(torch.nn.functional.kl_div(ours, theirs, reduction="batchmean", log_target=True))
    if not divergence <= MOST_DIVERGENCE[form]:
        sys.exit(f"{name} differs from eager: a divergence of {divergence:.1e}, above {MOST_DIVERGENCE[form]:.0e}")
    return divergence


def report_rates(text: list[int], eager: Tensor, options: argparse.Namespace) -> None:
    contenders: dict[str, tuple[Decoder, str]] = {}
    for form in DTYPES | PEER_TYPES:
        if form in PEER_TYPES:
            contenders[f"llama.cpp, {PEER_TYPES[form]}"] = LlamaCpp(PEER_TYPES[form], options), form
        contenders[f"fxc, {form}"] = with_fxc(form, SLOTS, options), form
    divergences, calls = {}, {}
    for name, (decoder, form) in contenders.items():
        divergences[name] = checked_divergence(name, decoder, form, text, PROMPT, eager)
        calls[name, "prompt"] = partial(decoder, text[:PROMPT], 0)
        calls[name, "steps"] = partial(one_at_a_time, decoder, text, PROMPT)
    times = median_milliseconds(calls, options.rounds)

    counts = {"prompt": PROMPT, "steps": STEPS}
    print_heading("SmolLM2-135M", f"Prompt of {PROMPT}, tokens/s", "Later tokens/s", "Divergence from eager")
    for name, divergence in divergences.items():
        rates = (1000 * count / times[name, part] for part, count in counts.items())
        print_row(name, *map(three_digits, rates), f"{divergence:.1e}")
    print()
    for form, kind in PEER_TYPES.items():
        prompt, steps = (times[f"llama.cpp, {kind}", part] / times[f"fxc, {form}", part] for part in counts)
        print(
            f"In {form}, fxc has {prompt:.2f} times llama.cpp's speed on the prompt, and {steps:.2f} on later tokens."
        )


def report_early_step(text: list[int], eager: Tensor, options: argparse.Namespace) -> None:
    text, calls = text[: EARLY_POSITION + 1], {}
    for slots in (FEW_SLOTS, MANY_SLOTS):
        decoder = with_fxc("f32", slots, options)
        checked_divergence(f"fxc with {slots} slots", decoder, "f32", text, EARLY_POSITION, eager)
        calls[slots] = partial(one_at_a_time, decoder, text, EARLY_POSITION)
    times = median_milliseconds(calls, options.rounds)

    print_heading("Slots in the cache", f"fxc's step at position {EARLY_POSITION}, ms", "Ratio")
    for slots, time in times.items():
        print_row(f"{slots:,}", three_digits(time), f"{time / times[FEW_SLOTS]:.2f}")


def main() -> None:
    reports = {"rates": report_rates, "slots": report_early_step}
    parser = option_parser(__doc__)
    parser.add_argument("--only", choices=reports, help="one of the two tables")
    options = parser.parse_args()
    set_up_torch(options.threads)
    text = language_model.prose(PROMPT + STEPS)
    eager = language_model.pretrained()(torch.tensor([text])).logits[0]
    for name in [options.only] if options.only else reports:
        reports[name](text, eager, options)


if __name__ == "__main__":
    main()
