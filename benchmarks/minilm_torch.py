"""all-MiniLM-L6-v2 in plain PyTorch: in float64 the oracle of examples/minilm.py, else its peer."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch.nn import functional


def encoder(weights: Path, config: Path, dtype: Any) -> Callable[[Any, Any], Any]:
    """A function from tensors of tokens and their bool mask to unit vectors."""
    settings = json.loads(config.read_text())
    heads, eps = settings["num_attention_heads"], settings["layer_norm_eps"]
    state = {name: x.to(dtype) for name, x in load_file(weights).items()}

    def pair(name: str) -> tuple[Any, Any]:
        return state[f"{name}.weight"], state[f"{name}.bias"]

    def norm(x: Any, name: str) -> Any:
        return functional.layer_norm(x, x.shape[-1:], *pair(f"{name}.LayerNorm"), eps=eps)

    def block(x: Any, mask: Any, name: str) -> Any:
        q, k, v = (
            functional.linear(x, *pair(f"{name}.attention.self.{part}"))
            .unflatten(-1, (heads, -1))
            .transpose(1, 2)
            for part in ("query", "key", "value")
        )
        y = functional.scaled_dot_product_attention(q, k, v, mask[:, None, None])
        y = functional.linear(y.transpose(1, 2).flatten(2), *pair(f"{name}.attention.output.dense"))
        x = norm(x + y, f"{name}.attention.output")
        y = functional.gelu(functional.linear(x, *pair(f"{name}.intermediate.dense")))
        return norm(x + functional.linear(y, *pair(f"{name}.output.dense")), f"{name}.output")

    def encode(tokens: Any, mask: Any) -> Any:
        with torch.inference_mode():
            x = functional.embedding(tokens, state["embeddings.word_embeddings.weight"])
            x = x + state["embeddings.token_type_embeddings.weight"][0]
            x = x + state["embeddings.position_embeddings.weight"][: tokens.shape[1]]
            x = norm(x, "embeddings")
            for layer in range(settings["num_hidden_layers"]):
                x = block(x, mask, f"encoder.layer.{layer}")
            mean = (x * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
            return functional.normalize(mean, dim=1)

    return encode
