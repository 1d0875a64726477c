"""The all-MiniLM-L6-v2 sentence encoder in half, with the same bits on any target and in any batch.

Usage: python examples/minilm.py [--model FOLDER] "A first sentence." "A second one."

It needs safetensors and tokenizers, and huggingface_hub unless a folder holds the model's files.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

import simdfrag as sf
from simdfrag import float32, half

REPOSITORY = "sentence-transformers/all-MiniLM-L6-v2"
LAYERS, HEADS, EPS, MAX_TOKENS = 6, 12, 1e-12, 256


def fetch(name: str, folder: Path | None = None) -> Path:
    """One of the model's files, from `folder` or else from the Hugging Face hub."""
    if folder is None:
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(REPOSITORY, name))
    if not (folder / name).is_file():
        raise FileNotFoundError(f"{folder} has no {name}")
    return folder / name


def tokenise(sentences: list[str], folder: Path | None = None) -> tuple[Any, Any]:
    """Token numbers, padded to the longest sentence, and a mask that is false on the padding."""
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(str(fetch("tokenizer.json", folder)))
    if hasattr(tokenizer, "compile"):
        tokenizer.truncation = tokenizers.Truncation(max_length=MAX_TOKENS)
        tokenizer.padding = tokenizers.Padding()
        tokenizer = tokenizer.compile()
    else:  # version 0, which transformers needs
        tokenizer.enable_truncation(MAX_TOKENS)
        tokenizer.enable_padding()
    batch = tokenizer.encode_batch(sentences)
    return np.array([s.ids for s in batch]), np.array([s.attention_mask for s in batch], bool)


def load(folder: Path | None = None) -> dict[str, Any]:
    """The weights in half, with each layer's query, key and value joined for one product."""
    stored: Any = sf.load(fetch("model.safetensors", folder))
    model = {name: sf.astype(x, half) for name, x in stored.items() if x.dtype == float32}
    for layer in range(LAYERS):
        prefix = f"encoder.layer.{layer}.attention"
        for kind in ("weight", "bias"):
            parts = [model.pop(f"{prefix}.self.{p}.{kind}") for p in ("query", "key", "value")]
            model[f"{prefix}.qkv.{kind}"] = sf.concat(parts)
    return model


def encode(model: dict[str, Any], tokens: Any, mask: Any, layers: int = LAYERS) -> Any:
    """A float32 unit vector for each row of `tokens`. All that passes between ops is half."""
    batch, length = tokens.shape

    def dense(x: Any, name: str) -> Any:
        return sf.linear(x, model[f"{name}.weight"], model[f"{name}.bias"])

    def add_and_norm(x: Any, residual: Any, name: str) -> Any:
        weight, bias = model[f"{name}.LayerNorm.weight"], model[f"{name}.LayerNorm.bias"]
        return sf.layer_norm(sf.add(x, residual, out=x), weight, bias, eps=EPS)

    def heads(x: Any) -> Any:
        """A view of shape (parts, batch, heads, length, head width)."""
        return x.reshape(batch, length, -1, HEADS, width // HEADS).transpose(2, 0, 3, 1, 4)

    words = sf.take(model["embeddings.word_embeddings.weight"], tokens, axis=0)
    places = model["embeddings.position_embeddings.weight"][:length]
    segment = model["embeddings.token_type_embeddings.weight"][0]
    x = add_and_norm(words, sf.add(places, segment), "embeddings")

    width, mixed = x.shape[-1], np.empty_like(x)
    for layer in (f"encoder.layer.{i}" for i in range(layers)):
        q, k, v = heads(dense(x, f"{layer}.attention.qkv"))
        # Writing through the view puts the heads side by side, with no copy.
        sf.attention(q, k, v, mask=mask[:, None, None, :], out=heads(mixed)[0])
        update = dense(mixed, f"{layer}.attention.output.dense")
        x = add_and_norm(update, x, f"{layer}.attention.output")
        hidden = dense(x, f"{layer}.intermediate.dense")
        update = dense(sf.gelu(hidden, out=hidden), f"{layer}.output.dense")
        x = add_and_norm(update, x, f"{layer}.output")

    # A product sums in token order, so padding adds zeros at the end and changes no bit.
    kept = sf.astype(mask, half)
    total = sf.matmul(kept[:, None, :], x, dtype=float32)[:, 0]
    mean = sf.divide(total, sf.sum(kept, axis=1, dtype=float32, keepdims=True))
    return sf.divide(mean, sf.norm(mean, axis=1, keepdims=True))


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Prints the cosine of each pair of sentences.")
    parser.add_argument("sentences", nargs="+")
    parser.add_argument("--model", type=Path, help="a folder with the weights and tokenizer.json")
    options = parser.parse_args(arguments)
    vectors = encode(load(options.model), *tokenise(options.sentences, options.model))
    for cosines, sentence in zip(sf.linear(vectors, vectors), options.sentences, strict=True):
        print(*(f"{cosine:6.3f}" for cosine in cosines), sentence)


if __name__ == "__main__":
    main()
