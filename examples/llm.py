"""SmolLM2-135M-Instruct in half. A token's logits have the same bits however the text is fed in.

Usage: python examples/llm.py [--model FOLDER] [--tokens N] "What is half precision?"

It needs simdfrag's `minilm` extra, and fetches the model unless a folder holds its files.
"""

import argparse
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

import simdfrag as sf
from simdfrag import float32, float64, half

if TYPE_CHECKING:
    from tokenizers import Tokenizer

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT = (
    "<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n"
    "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
)


def fetch(name: str, folder: Path | None = None) -> Path:
    """One of the model's files, from `folder` or else from the Hugging Face hub."""
    if folder is None:
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(REPOSITORY, name))
    if not (folder / name).is_file():
        raise FileNotFoundError(f"{folder} has no {name}")
    return folder / name


def tokenizer(folder: Path | None = None) -> "Tokenizer":
    from tokenizers import Tokenizer

    words = Tokenizer.from_file(str(fetch("tokenizer.json", folder)))
    return words.compile() if hasattr(words, "compile") else words  # transformers needs version 0


@sf.kernel
def rotate(x: sf.Value, y: sf.Value, cos: sf.Value, sin: sf.Value) -> tuple[sf.Value, sf.Value]:
    """The rotary embedding. `cos` and `sin` are float32, so the products are too."""
    return (x * cos - y * sin).astype(half), (y * cos + x * sin).astype(half)


@sf.kernel
def gated(gate: sf.Value, up: sf.Value) -> sf.Value:
    return sf.silu(gate) * up


class Layer(NamedTuple):
    attention_norm: sf.Tensor
    qkv: sf.Packed
    output: sf.Packed
    mlp_norm: sf.Tensor
    gate_and_up: sf.Packed
    down: sf.Packed


class Model:
    """The weights, packed once. Matrices with the same input are joined for one product."""

    def __init__(self, folder: Path | None = None) -> None:
        config = json.loads(fetch("config.json", folder).read_bytes())
        stored = dict(sf.load(fetch("model.safetensors", folder)))

        def weight(*names: str) -> sf.Tensor:
            joined: sf.Tensor = sf.concat([stored[f"model.{name}.weight"] for name in names])
            return sf.astype(joined, half)

        def layer(at: str) -> Layer:
            return Layer(
                weight(f"{at}.input_layernorm"),
                sf.pack(weight(*(f"{at}.self_attn.{part}_proj" for part in "qkv"))),
                sf.pack(weight(f"{at}.self_attn.o_proj")),
                weight(f"{at}.post_attention_layernorm"),
                sf.pack(weight(f"{at}.mlp.gate_proj", f"{at}.mlp.up_proj")),
                sf.pack(weight(f"{at}.mlp.down_proj")),
            )

        self.layers = [layer(f"layers.{i}") for i in range(config["num_hidden_layers"])]
        self.embeddings, self.norm = weight("embed_tokens"), weight("norm")
        self.head = sf.pack(self.embeddings)
        self.heads, self.kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
        self.features, self.eps = config["hidden_size"] // self.heads, config["rms_norm_eps"]
        self.theta, self.end = float(config["rope_theta"]), config["eos_token_id"]
        self.inner, self.longest = config["intermediate_size"], config["max_position_embeddings"]


class Context:
    """The keys and values of the text so far, with room for `room` tokens."""

    def __init__(self, model: Model, room: int) -> None:
        if room > model.longest:
            raise ValueError(f"the model takes at most {model.longest} tokens, not {room}")
        self.model, self.room, self.length = model, room, 0
        shape = 2 * model.kv_heads, room, model.features
        self.caches = [sf.empty(shape, half) for _ in model.layers]
        powers = sf.divide(sf.arange(0, model.features, 2, dtype=float64), -model.features)
        angles = sf.multiply(sf.arange(room, dtype=float64)[:, None], sf.pow(model.theta, powers))
        self.cos, self.sin = sf.astype(sf.cos(angles), float32), sf.astype(sf.sin(angles), float32)

    def feed(self, tokens: Sequence[int], *, every: bool = False) -> sf.Tensor:
        """Adds tokens to the text, and gives float32 logits after the last or after `every` one."""
        model, start, stop = self.model, self.length, self.length + len(tokens)
        if not start < stop <= self.room:
            raise ValueError(f"feed takes 1 to {self.room - start} tokens now, not {len(tokens)}")
        if min(tokens) < 0:
            raise IndexError(f"there is no token {min(tokens)}")
        heads, kv_heads, middle = model.heads, model.kv_heads, model.features // 2
        cos, sin = self.cos[start:stop], self.sin[start:stop]

        def by_head(x: sf.Tensor) -> sf.Tensor:
            return x.reshape(len(tokens), -1, model.features).transpose(1, 0, 2)

        # Every layer writes to the same arrays, so their views are made once.
        x: sf.Tensor = sf.take(model.embeddings, np.asarray(tokens), axis=0)
        qkv = sf.empty((len(tokens), (heads + 2 * kv_heads) * model.features), half)
        inner = sf.empty((len(tokens), 2 * model.inner), half)
        mixed, projected = sf.empty(x.shape, half), by_head(qkv)
        queries, keys_and_values, results = projected[:heads], projected[heads:], by_head(mixed)
        pairs = projected[:-kv_heads, :, :middle], projected[:-kv_heads, :, middle:]
        gate, up = inner[:, : model.inner], inner[:, model.inner :]

        for layer, cache in zip(model.layers, self.caches, strict=True):
            sf.linear(sf.rms_norm(x, layer.attention_norm, eps=model.eps), layer.qkv, out=qkv)
            rotate(*pairs, cos, sin, out=pairs)
            sf.copyto(cache[:, start:stop], keys_and_values)
            keys, values = cache[:kv_heads, :stop], cache[kv_heads:, :stop]
            sf.attention(queries, keys, values, causal="lower_right", grouped=True, out=results)
            sf.add(x, sf.linear(mixed, layer.output), out=x)
            sf.linear(sf.rms_norm(x, layer.mlp_norm, eps=model.eps), layer.gate_and_up, out=inner)
            sf.add(x, sf.linear(gated(gate, up), layer.down), out=x)
        self.length = stop
        x = sf.rms_norm(x if every else x[-1], model.norm, eps=model.eps)
        return sf.linear(x, model.head, dtype=float32)


def generate(model: Model, prompt: Sequence[int], most: int) -> Iterator[int]:
    """The likeliest token, again and again, until the model ends its answer."""
    context, tokens = Context(model, len(prompt) + most), prompt
    for _ in range(most):
        tokens = [int(sf.argmax(context.feed(tokens)))]
        if tokens[0] == model.end:
            return
        yield tokens[0]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Answers a question.")
    parser.add_argument("question")
    parser.add_argument("--model", type=Path, help="a folder with the model's files")
    parser.add_argument("--tokens", type=int, default=200, help="the most to generate")
    options = parser.parse_args(arguments)
    try:
        model, words = Model(options.model), tokenizer(options.model)
        prompt = words.encode(CHAT.format(options.question.encode().decode())).ids
    except (OSError, UnicodeError) as error:
        parser.error(str(error))
    if not 0 < options.tokens <= model.longest - len(prompt):
        parser.error(f"--tokens must be from 1 to {model.longest - len(prompt)} for this question")
    answer, shown = [], 0
    for token in generate(model, prompt, options.tokens):
        answer.append(token)
        text = words.decode(answer).rstrip("\N{REPLACEMENT CHARACTER}")  # half a character
        print(text[shown:], end="", flush=True)
        shown = len(text)
    print()


if __name__ == "__main__":
    main()
