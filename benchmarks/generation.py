"""Races examples/llm.py against llama.cpp, on the same weights in half.

It needs the `bench` extra, and a llama.cpp that is built for this CPU:

    CMAKE_ARGS=-DGGML_NATIVE=ON pip install --no-binary llama-cpp-python llama-cpp-python gguf
"""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

import gguf
import isolation
import llama_cpp
import numpy as np
import timing
from numpy.typing import NDArray
from tables import PAGE, filled, markdown, ratio_text

import simdfrag as sf

sys.path.insert(0, str(Path(__file__).parent.parent / "examples"))
import llm

Feed: TypeAlias = Callable[[Sequence[int]], NDArray[np.float32]]
"""Adds tokens to a text, and gives the logits after the last."""

OURS, FLOOR = "simdfrag", 1.0
MAX_DIFFERENCE = 0.02  # between the contenders' logits, normwise


def write_gguf(path: Path) -> None:
    """The model without its tokenizer. llama.cpp keeps the weights of norms in float32."""
    config = json.loads(llm.fetch("config.json").read_bytes())
    heads, layers = config["num_attention_heads"], config["num_hidden_layers"]
    features = config["hidden_size"] // heads
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(layers)
    writer.add_head_count(heads)
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    for name, stored in sf.load(llm.fetch("model.safetensors")).items():
        w = sf.astype(stored, sf.half if stored.ndim == 2 else sf.float32)
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # it rotates neighbouring features
            w = w.reshape(-1, 2, features // 2, w.shape[1]).swapaxes(1, 2).reshape(w.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), w)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def contenders(path: str, room: int) -> dict[str, Callable[[], Feed]]:
    """For each, a function that starts a text. llama.cpp runs with both kinds of attention."""
    model, threads = llm.Model(), sf.get_num_threads()

    def theirs(flash: bool) -> Callable[[], Feed]:
        options = {"n_threads": threads, "n_threads_batch": threads, "flash_attn": flash}
        peer = llama_cpp.Llama(path, n_ctx=room, use_mmap=False, verbose=False, **options)
        shape = (peer.n_vocab(),)

        def feed(tokens: Sequence[int]) -> NDArray[np.float32]:
            peer.eval(tokens)
            return np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(peer.ctx, -1), shape)

        def start() -> Feed:
            peer.reset()
            return feed

        return start

    def ours() -> Feed:
        context = llm.Context(model, room)
        return lambda tokens: np.asarray(context.feed(tokens))

    return {OURS: ours, "plain": theirs(False), "flash": theirs(True)}


def measure(path: str, prompt: int, steps: int, rounds: int) -> Iterator[dict[str, object]]:
    """Tokens a second, for each contender in each round. Each step also picks its token."""
    text = llm.CHAT.format("Explain how floating-point numbers are rounded. " * prompt)
    tokens, starts = llm.tokenizer().encode(text).ids[:prompt], contenders(path, prompt + steps)
    expected = starts[OURS]()(tokens)
    for _ in range(rounds):
        for name, start in starts.items():
            feed = start()
            timing.settle()
            began = time.perf_counter()
            logits = feed(tokens)
            prefill = prompt / (time.perf_counter() - began)
            if np.linalg.norm(logits - expected) > MAX_DIFFERENCE * np.linalg.norm(expected):
                raise SystemExit(f"the logits of {name} are not those of the same model")
            began = time.perf_counter()
            for _ in range(steps):
                logits = feed([int(logits.argmax())])
            yield {
                "name": name,
                "Prefill": prefill,
                "Decode": steps / (time.perf_counter() - began),
            }


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("--prompt", type=int, default=128, help="tokens to prefill (default %(default)s)")
    add("--steps", type=int, default=64, help="tokens to decode after them (default %(default)s)")
    add("--rounds", type=int, default=7, help="of which the best counts (default %(default)s)")
    add("--threads", type=int, nargs="+", default=[1, 2], metavar="N")
    add("--docs", action="store_true", help="rewrite the table in docs/performance.md")
    o = parser.parse_args(arguments)
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        write_gguf(path := Path(folder) / "model.gguf")
        for threads in o.threads:
            found = [
                *isolation.records(__file__, (str(path), o.prompt, o.steps, o.rounds), threads)
            ]
            for phase, count in {"Prefill": o.prompt, "Decode": o.steps}.items():
                ours = max(r[phase] for r in found if r["name"] == OURS)
                theirs = max(r[phase] for r in found if r["name"] != OURS)
                rates = f"{ours:.0f}", f"{theirs:.0f}", ratio_text(ours / theirs, FLOOR)
                rows.append([f"{phase} {count} tokens", str(threads), *rates])
    table = markdown(["Work", "Threads", "Tokens a second", "llama.cpp's", "Ratio"], rows)
    text = f"On {timing.processor()}, against llama-cpp-python {llama_cpp.__version__}.\n\n{table}"
    print(text)
    if o.docs:
        page = filled(PAGE.read_text(encoding="utf-8"), {"generation": text})
        PAGE.write_text(page, encoding="utf-8")


if __name__ == "__main__":
    isolation.serve(measure)
    main(sys.argv[1:])
