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

_TINY, _VAST = float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)


def _may_warn(value: Any) -> bool:
    """Whether NumPy may warn when an op narrows this option to float32, unseen by the tape."""
    if not isinstance(value, int | float):
        return False
    return 0 < abs(value) < _TINY or _VAST < abs(value) < float("inf")


def _public(function: replay.Function, *, random: bool = False) -> replay.Function:
    def body(*args: Any, **keywords: Any) -> Any:
        if tape.taping.get():
            draws = random or keywords.get("rounding") == "stochastic"
            unseeded = draws and keywords.get("seed") is None
            if unseeded or [value for value in (*args, *keywords.values()) if _may_warn(value)]:
                tape.refuse()
        return function(*args, **keywords)

    public = replay.replayed(function, body=body)
    public.__module__ = "simdfrag"  # where pickle finds it
    return public


astype, concat = _public(casts.astype), _public(shapes.concat)
copy, tile = _public(tensor_shapes.copy), _public(tensor_shapes.tile)
zeros, full = _public(initialisers.zeros), _public(initialisers.full)

sum, prod, mean = _public(forms.sum), _public(forms.prod), _public(reductions.mean)
min, max, any, all = _public(forms.min), _public(forms.max), _public(forms.any), _public(forms.all)
argmin, argmax = _public(reductions.argmin), _public(reductions.argmax)
var, std, norm = _public(reductions.var), _public(reductions.std), _public(reductions.norm)
cumsum, logsumexp = _public(_cumsum), _public(_logsumexp)

dot, matmul, linear = _public(forms.dot), _public(_matmul), _public(_linear)
softmax, log_softmax, attention = _public(_softmax), _public(_log_softmax), _public(_attention)
layer_norm, rms_norm = _public(normalize.layer_norm), _public(normalize.rms_norm)

uniform, normal = _public(random.uniform, random=True), _public(random.normal, random=True)
dropout = _public(random.dropout, random=True)
