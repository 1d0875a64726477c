"""The tensor ops whose repeated calls are replayed. lang/replay.py says which may be.

Left out are those that read indices or counts on the host, and those that give views.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..lang import replay
from ..runtime import tape
from ..tensor import initialisers, normalize, random, reductions
from ..tensor import shapes as tensor_shapes
from ..tensor.attention import attention as _attention
from ..tensor.cumsum import cumsum as _cumsum
from ..tensor.logsumexp import log_softmax as _log_softmax
from ..tensor.logsumexp import logsumexp as _logsumexp
from ..tensor.matmul import linear as _linear
from ..tensor.matmul import matmul as _matmul
from ..tensor.softmax import softmax as _softmax
from . import casts, forms, shapes
from .lanes import on_arrays

MAX_AXES = 64
_TINY, _VAST = float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)


def _may_warn(value: Any) -> bool:
    """Whether NumPy may warn when an op narrows this option to float32, unseen by the tape."""
    if not isinstance(value, int | float):
        return False
    return 0 < abs(value) < _TINY or _VAST < abs(value) < float("inf")


def _may_be_option(array: Any) -> bool:
    """Whether an op could take this array as a number, a shape or a list of axes."""
    return bool(array.size <= (MAX_AXES if array.dtype.kind in "iu" else 1))


def _public(function: replay.Function, *, random: bool = False) -> replay.Function:
    def body(*args: Any, **keywords: Any) -> Any:
        if recorded := tape.taping.get():
            recorded.refuse_shared(_may_be_option)
            draws = random or keywords.get("rounding") == "stochastic"
            unseeded = draws and keywords.get("seed") is None
            if unseeded or [value for value in (*args, *keywords.values()) if _may_warn(value)]:
                tape.refuse()
        return function(*args, **keywords)

    public = replay.replayed(function, body=body)
    public.__module__ = "simdfrag"  # where pickle finds it
    return public


def _tensor(function: replay.Function, *, random: bool = False) -> replay.Function:
    return _public(on_arrays(function), random=random)


astype, concat, dot = _public(casts.astype), _public(shapes.concat), _public(forms.dot)
sum, prod = _public(forms.sum), _public(forms.prod)
min, max, any, all = _public(forms.min), _public(forms.max), _public(forms.any), _public(forms.all)
zeros, full = _public(initialisers.zeros), _public(initialisers.full)
uniform, normal = _public(random.uniform, random=True), _public(random.normal, random=True)

copy, tile = _tensor(tensor_shapes.copy), _tensor(tensor_shapes.tile)
argmin, argmax = _tensor(reductions.argmin), _tensor(reductions.argmax)
mean, norm = _tensor(reductions.mean), _tensor(reductions.norm)
var, std = _tensor(reductions.var), _tensor(reductions.std)
cumsum, logsumexp = _tensor(_cumsum), _tensor(_logsumexp)
matmul, linear, attention = _tensor(_matmul), _tensor(_linear), _tensor(_attention)
softmax, log_softmax = _tensor(_softmax), _tensor(_log_softmax)
layer_norm, rms_norm = _tensor(normalize.layer_norm), _tensor(normalize.rms_norm)
dropout = _tensor(random.dropout, random=True)
