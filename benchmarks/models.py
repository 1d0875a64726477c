"""`simdfrag.torch` on real models: the cost of `check`, `tune` and `reproducible`."""

from __future__ import annotations

import argparse
import contextlib
import copy
import functools
import itertools
import statistics
import time
from collections.abc import Callable, Iterator

import torch
import transformers
from timing import machine, race

import simdfrag as sf
import simdfrag.torch as sft

SENTENCE = (
    "translate English to German: The house is wonderful, and the weather has been warm all week."
)
T5, GPT2, SMOL = (
    "google/flan-t5-small",
    "distilbert/distilgpt2",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
)
PREFILL, DECODE = 128, 32


def load(name: str, dtype: torch.dtype) -> tuple[torch.nn.Module, dict[str, torch.Tensor]]:
    kind = transformers.AutoModelForSeq2SeqLM if name == T5 else transformers.AutoModelForCausalLM
    model = kind.from_pretrained(name, dtype=torch.float32).to(dtype)
    inputs = dict(transformers.AutoTokenizer.from_pretrained(name)(SENTENCE, return_tensors="pt"))
    if name == T5:
        inputs["decoder_input_ids"] = torch.tensor([[0, 644, 4598, 229]])
    return model, inputs


def quietly(done: int, total: int) -> None:
    pass


def verdict(is_met: bool, bound: float) -> str:
    return f"({'met' if is_met else 'MISSED'}: {bound:g})"


def checking(name: str, dtype: torch.dtype) -> Iterator[str]:
    model, inputs = load(name, dtype)
    calls = {
        "narrow": functools.partial(model, **inputs),
        "float64": functools.partial(copy.deepcopy(model).double(), **inputs),
        "check": functools.partial(sft.check, model, progress=quietly, **inputs),
    }
    if name == T5:
        calls["tune"] = functools.partial(sft.tune, model, progress=quietly, **inputs)
    times = race(calls)
    ratio = times["check"] / (times["narrow"] + times["float64"])
    cost = f"{times['check']:.2f} s, {ratio:.1f} times both passes"
    yield f"check {name}: {cost} {verdict(ratio <= 10, 10)}"
    if name == T5:
        passes = times["tune"] / times["narrow"]
        cost = f"{times['tune']:.2f} s, {passes:.0f} passes"
        yield f"tune {name}: {cost} {verdict(passes <= 100, 100)}"


def generating() -> Iterator[str]:
    model, _ = load(SMOL, torch.half)
    tokens = torch.arange(1000, 1000 + PREFILL)[None]
    blocks: dict[str, Callable[[], contextlib.AbstractContextManager[object]]]
    blocks = {"PyTorch": contextlib.nullcontext, "reproducible": sft.reproducible}
    best = {(name, work): 0.0 for name in blocks for work in ("prefill", "decode")}
    for name in [*blocks] * 4:
        with blocks[name]():
            start = time.perf_counter()
            model(tokens)
            best[name, "prefill"] = max(
                best[name, "prefill"], PREFILL / (time.perf_counter() - start)
            )
            clock = Clock()
            model.generate(
                tokens[:, :16],
                min_new_tokens=DECODE,
                max_new_tokens=DECODE,
                do_sample=False,
                streamer=clock,
            )
            best[name, "decode"] = max(best[name, "decode"], clock.rate)
    for work, floor in (("prefill", 3), ("decode", 1)):
        ours, theirs = best["reproducible", work], best["PyTorch", work]
        ratio = ours / theirs
        speed = f"{ours:.0f} tokens a second for {theirs:.0f}, {ratio:.2f} times"
        yield f"{work}: {speed} {verdict(ratio >= floor, floor)}"


class Clock:
    """Takes the median time of a generation's tokens, which leaves out the packing."""

    def __init__(self) -> None:
        self._times: list[float] = []
        self.rate = 0.0

    def put(self, tokens: torch.Tensor) -> None:
        self._times.append(time.perf_counter())

    def end(self) -> None:
        self.rate = 1 / statistics.median(b - a for a, b in itertools.pairwise(self._times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("check", "reproducible"))
    parser.add_argument("--threads", type=int, default=sf.get_num_threads())
    options = parser.parse_args()
    sf.set_num_threads(options.threads)
    torch.set_num_threads(options.threads)
    transformers.logging.disable_progress_bar()
    print(
        f"{machine()}, PyTorch {torch.__version__} with {torch.backends.cpu.get_cpu_capability()}"
    )
    cases = (T5, torch.half), (GPT2, torch.half), (SMOL, torch.bfloat16)
    parts = [checking(*case) for case in cases] * (options.only != "reproducible")
    with torch.no_grad():
        for part in (*parts, *[generating()] * (options.only != "check")):
            print(*part, sep="\n", flush=True)


if __name__ == "__main__":
    main()
