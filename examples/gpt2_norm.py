"""Finds why an all-half layer norm fails on GPT-2's activations, and checks the fix.

Usage: python examples/gpt2_norm.py model.safetensors
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

import simdfrag as sf
from simdfrag import float32, half

TOKENS = [15496, 11, 616, 3290, 318, 13779]  # "Hello, my dog is cute"
BLOCKS, HEADS = 3, 12


def naive_norm(x: Any, weight: Any, bias: Any) -> Any:
    centred = x - sf.mean(x, axis=-1, keepdims=True)
    squares = centred * centred
    variance = sf.mean(squares, axis=-1, keepdims=True)
    return centred / sf.sqrt(variance + 1e-5) * weight + bias


def fixed_norm(x: Any, weight: Any, bias: Any) -> Any:
    return sf.astype(naive_norm(sf.astype(x, float32), weight, bias), half)


def residual_stream(model: Any, tokens: list[int], blocks: int, heads: int) -> Any:
    """The input of block number `blocks`, counting from 0, in float32."""

    def norm(x: Any, name: str) -> Any:
        return sf.layer_norm(x, model[f"{name}.weight"], model[f"{name}.bias"])

    def dense(x: Any, name: str) -> Any:
        return sf.linear(x, model[f"{name}.weight"].T, model[f"{name}.bias"])

    x = sf.add(model["wte.weight"][tokens], model["wpe.weight"][: len(tokens)])
    for block in (f"h.{i}" for i in range(blocks)):
        packed = dense(norm(x, f"{block}.ln_1"), f"{block}.attn.c_attn")
        q, k, v = packed.reshape(len(x), 3, heads, -1).transpose(1, 2, 0, 3)
        mixed = sf.attention(q, k, v, causal=True).transpose(1, 0, 2).reshape(x.shape)
        x = sf.add(x, dense(mixed, f"{block}.attn.c_proj"))
        hidden = dense(norm(x, f"{block}.ln_2"), f"{block}.mlp.c_fc")
        x = sf.add(x, dense(sf.gelu(hidden, approximate="tanh"), f"{block}.mlp.c_proj"))
    return x


def diagnose(x: Any, weight: Any, bias: Any) -> None:
    inputs = [sf.astype(array, half) for array in (x, weight, bias)]
    print("largest activation of each token:", *(f"{peak:.0f}" for peak in np.abs(x).max(axis=1)))
    for norm in (naive_norm, fixed_norm, sf.layer_norm):
        report = sf.accuracy.check(norm, *inputs)
        print(
            f"{norm.__name__}: max {report.max_ulp:.4g} ulp, normwise {report.normwise:.2g}, "
            f"{report.new_nans + report.new_infs} new NaN or inf"
        )
        for found in report.findings:
            place = f"{Path(found.file).name}:{found.line}"
            print(f"  {found.kind} in {found.op} at {place} spoils {found.count} of {report.count}")
            print(f"    {found.source.strip()}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Checks layer norms on GPT-2's activations.")
    parser.add_argument("weights", type=Path, help="GPT-2's model.safetensors")
    gpt2: Any = sf.load(parser.parse_args().weights)
    stream = residual_stream(gpt2, TOKENS, BLOCKS, HEADS)
    diagnose(stream, gpt2[f"h.{BLOCKS}.ln_1.weight"], gpt2[f"h.{BLOCKS}.ln_1.bias"])
