"""Each library's best public call for each work. Every call allocates its result.

An entry takes the NumPy inputs, converts them to the library's own arrays, and returns the call to
time. Its key is the work, with a variant after a comma where a library has several.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from workloads import aligned, blend, minilm, minilm_in_torch

import simdfrag as sf

OURS = "simdfrag"

Call = Callable[[], Any]
Entry = Callable[..., Call]


def _bound(function: Any, convert: Callable[[Any], Any] = lambda x: x) -> Entry:
    return lambda *inputs: partial(function, *map(convert, inputs))


def _by_columns(entry: Entry) -> Entry:
    def on_transposed(matrix: Any, vector: Any) -> Call:
        stored = aligned(matrix.size, matrix.dtype).reshape(matrix.shape[::-1]).T
        stored[:] = matrix
        return entry(stored, vector)

    return on_transposed


def _widened(function: Any) -> Any:
    """For arrays and traced values that have `astype`."""
    return lambda *inputs: function(*(x.astype(np.float32) for x in inputs)).astype(np.float16)


def _simdfrag() -> dict[str, Entry]:
    plain = ("add", "mac", "dot", "sum", "exp", "gelu", "softmax", "layer_norm", "matmul")
    return {name: _bound(getattr(sf, name)) for name in plain} | {
        "blend": _bound(sf.kernel(blend)),
        "blend32": _bound(sf.kernel(lambda x, y, z: _widened(blend)(x, y, z))),
        "matmul, half sums": _bound(partial(sf.matmul, accumulate=sf.half)),
        "matvec": _bound(sf.matmul),
        "matvec, by columns": _by_columns(_bound(sf.matmul)),
        "fragment": _bound(operator.mul, sf.Array[sf.half, 2]),
        "minilm": lambda *inputs: partial(minilm()["encode"], minilm()["load"](), *inputs),
    }


def _numpy() -> dict[str, Entry]:
    """NumPy has no erf, and so no gelu."""

    def softmax(x: Any) -> Any:
        powers = np.exp(x - x.max(1, keepdims=True))
        return powers / powers.sum(1, keepdims=True)

    def layer_norm(x: Any, weight: Any, bias: Any) -> Any:
        x = x - x.mean(1, keepdims=True)
        return x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-5) * weight + bias

    return {name: _bound(getattr(np, name)) for name in ("add", "dot", "sum", "exp", "matmul")} | {
        "mac": _bound(lambda x, y, z: x * y + z),
        "blend": _bound(blend),
        "blend32": _bound(_widened(blend)),
        "softmax": _bound(softmax),
        "layer_norm": _bound(layer_norm),
        "matmul, float32": _bound(np.matmul, lambda x: x.astype(np.float32)),
        "matvec": _bound(np.matmul),
        "fragment": _bound(operator.mul),
    }


def _torch_functions() -> dict[str, Any]:
    import torch
    from torch.nn import functional

    return {name: getattr(torch, name) for name in ("add", "dot", "sum", "exp")} | {
        "mac": lambda x, y, z: torch.addcmul(z, x, y),
        "blend": blend,
        "gelu": functional.gelu,
        "softmax": lambda x: torch.softmax(x, -1),
        "layer_norm": lambda x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias),
    }


def _torch() -> dict[str, Entry]:
    import torch

    def encoder(dtype: str) -> Entry:
        return lambda *inputs: _bound(minilm_in_torch(dtype), torch.from_numpy)(*inputs)

    functions = _torch_functions() | {
        "blend32": lambda x, y, z: blend(x.float(), y.float(), z.float()).half(),
        "matmul": torch.mm,
        "matmul, widening": lambda a, b: torch.mm(a.float(), b.float()).half(),
        "matvec": torch.mv,
        "fragment": operator.mul,
    }
    entries = {name: _bound(function, torch.from_numpy) for name, function in functions.items()}
    return entries | {
        "matmul, float32": _bound(torch.mm, lambda x: torch.from_numpy(x).float()),
        "matvec, by columns": _by_columns(entries["matvec"]),
        "minilm": encoder("float16"),
        "minilm, float32": encoder("float32"),
    }


def _torch_compile() -> dict[str, Entry]:
    """Products are left out, because on a CPU they compile to calls of the eager ones."""
    import torch

    # It keeps intermediates in float32 unasked. A copy of the code has its own compiled versions.
    functions = _torch_functions() | {"blend32": blend}

    def compiled(function: Any) -> Any:
        def call(*inputs: Any) -> Any:
            return function(*inputs)

        call.__code__ = call.__code__.replace(co_name=f"call_{next(numbers)}")
        return torch.compile(call, fullgraph=True)

    numbers = iter(range(len(functions)))
    return {name: _bound(compiled(f), torch.from_numpy) for name, f in functions.items()}


def _numkong() -> dict[str, Entry]:
    import numkong

    return {
        "add": _bound(numkong.add),
        "mac": _bound(numkong.fma),
        "dot": _bound(numkong.dot),
        "sum": _bound(numkong.sum),
        "fragment": _bound(numkong.multiply),
        # It wants the columns of b contiguous, and gets them so. It packs them, as the others do.
        "matmul": lambda a, b: partial(
            lambda a, b: numkong.dots_packed(a, numkong.dots_pack(b)), a, b.T.copy()
        ),
        "matvec": lambda a, v: partial(numkong.cdist, a, v[None], metric="dot"),
    }


def _jax() -> dict[str, Entry]:
    import jax
    from jax import numpy as jnp

    # Handing a call to another thread only slows one that is awaited at once.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    jax.config.update("jax_platforms", "cpu")

    def layer_norm(x: Any, weight: Any, bias: Any) -> Any:
        return jax.nn.standardize(x, epsilon=1e-5) * weight + bias

    def awaited(function: Any) -> Entry:
        jitted = jax.jit(function)
        return _bound(lambda *inputs: jitted(*inputs).block_until_ready(), jax.device_put)

    functions = {name: getattr(jnp, name) for name in ("add", "dot", "sum", "exp", "matmul")} | {
        "mac": lambda x, y, z: x * y + z,
        "blend": blend,
        "blend32": _widened(blend),
        "gelu": partial(jax.nn.gelu, approximate=False),
        "softmax": jax.nn.softmax,
        "layer_norm": layer_norm,
        "matvec": jnp.matmul,
        "fragment": jnp.multiply,
    }
    return {name: awaited(function) for name, function in functions.items()}


class Library(NamedTuple):
    title: str
    package: str
    entries: Callable[[], dict[str, Entry]]
    compiles: bool = False


LIBRARIES = {
    OURS: Library(OURS, "simdfrag", functools.cache(_simdfrag), compiles=True),
    "numpy": Library("NumPy", "numpy", functools.cache(_numpy)),
    "torch": Library("PyTorch", "torch", functools.cache(_torch)),
    "compile": Library("torch.compile", "torch", functools.cache(_torch_compile), compiles=True),
    "numkong": Library("NumKong", "numkong", functools.cache(_numkong)),
    "jax": Library("JAX", "jax", functools.cache(_jax), compiles=True),
}


def entries(library: str, work: str) -> dict[str, Entry]:
    """A library's entries for one work, by the contender's name: "PyTorch, float32", for one."""
    title, found = LIBRARIES[library].title, LIBRARIES[library].entries()
    return {title + key[len(work) :]: found[key] for key in found if key.split(",")[0] == work}
