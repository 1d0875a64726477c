"""Runs a function on the real target and with a float64 shadow, and compares the two."""

from __future__ import annotations

import contextlib
import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ..backends import choice
from ..interop import torch
from ..interop.arrays import as_array, element_type, is_on_gpu, library_of, to_host
from ..interop.boundary import ForeignCall, is_foreign, map_nested
from ..ir.dtypes import FLOAT64, DType, NDArray
from ..ir.nodes import Location
from ..lang.math import astype
from ..lang.value import as_numpy
from ..runtime.fp_mode import default_arithmetic, in_default_mode
from ..targets import CUDA
from .blame import Blame
from .reports.report import Report
from .reports.results import Untracked
from .shadow.machine import Machine
from .shadow.run import Survey
from .subjects import lanewise
from .subjects.base import Call, Piece, Subject, traced_function
from .subjects.whole import WholeSubject
from .tally import Tally

if TYPE_CHECKING:
    from torch import nn


@in_default_mode
def check(
    function: Callable[..., Any],
    /,
    *inputs: Any,
    reference: Any = None,
    dtype: Any = None,
    progress: Callable[[int, int], object] | None = None,
    **keywords: Any,
) -> Report:
    """Measures `function(*inputs)` against float64, and names the lines that lose accuracy.

    `function` is a kernel, `program[grid]`, or a plain function of simdfrag's and NumPy's ops.
    A PyTorch module goes to `simdfrag.torch.check`, and its weights give the default `dtype`.
    float64 arrays are first narrowed to `dtype`, or to half, and that loss is reported apart.
    `reference` replaces the float64 shadow as the truth: a function of the inputs as float64, or
    its results. `progress(done, total)` is called along the way. The inputs are not changed.
    Raises ValueError if there is no float64 result that can be trusted.
    """
    if "out" in keywords:
        raise TypeError("check compares the values that a function returns, so it takes no out=")
    if not callable(function):
        raise TypeError(f"check takes a function to run, not {type(function).__name__}")
    narrow = element_type(np.float16 if dtype is None else dtype)
    if not narrow.is_float:
        raise TypeError(f"the dtype to narrow inputs to must be a float type, not {narrow}")
    if torch.is_module(function) and reference is None:
        from .models.checking import check_model

        if dtype is None:
            narrow = _type_of_weights(function) or narrow
        tensors = [_as_tensor(x, narrow) for x in inputs]
        named = {name: _as_tensor(x, narrow) for name, x in keywords.items()}
        return check_model(function, tensors, named, progress)
    call = call_of(function, inputs, keywords)
    arrays = [x for x in call.inputs if isinstance(x, np.ndarray)]
    if dtype is not None and _takes_dtype(function) and all(x.dtype != np.float64 for x in arrays):
        raise TypeError(
            "the dtype of check narrows float64 inputs, and there are none. To give the function "
            "its own dtype, check functools.partial(function, dtype=...)"
        )
    call = call._replace(narrow=None if narrow is FLOAT64 else narrow, reference=reference)
    with where_they_are([*inputs, *keywords.values()]):
        checker = Checker(progress)
        checker.add(call)
        return checker.report()


def _type_of_weights(module: object) -> DType | None:
    weights = (x for x in cast("nn.Module", module).parameters() if x.is_floating_point())
    return next((element_type(torch.numpy_dtype(x.dtype)) for x in weights), None)


def _as_tensor(value: object, narrow: DType) -> object:
    if not isinstance(value, np.ndarray):
        return value
    array = astype(value, narrow) if value.dtype == np.float64 else value
    return torch.TORCH.wrap(np.array(array), None)


def call_of(
    function: Callable[..., object], inputs: Iterable[object], keywords: Mapping[str, object]
) -> Call:
    named = {name: _keyword_on_host(value) for name, value in keywords.items()}
    return Call(function, [*map(on_host, inputs)], named)


def _takes_dtype(function: Callable[..., Any]) -> bool:
    try:
        return "dtype" in inspect.signature(function).parameters
    except ValueError:  # some built-in functions have no signature
        return False


def on_host(value: Any) -> Any:
    """An input as a NumPy array if it is a list or an array of any library; else as it is."""
    if isinstance(value, tuple | list | dict):
        value = map_nested(to_host, value)
    if isinstance(value, tuple | dict):
        return ForeignCall().inward(value) if is_foreign([value]) else value
    if isinstance(value, list):
        is_ragged = len({x.shape for x in value if isinstance(x, np.ndarray)}) > 1
        return value if is_ragged else as_array(value)
    return as_numpy(to_host(value))


def _keyword_on_host(value: object) -> object:
    return on_host(value) if is_on_gpu(value) or library_of(value) else value


def where_they_are(values: Iterable[object]) -> contextlib.AbstractContextManager[None]:
    """The real run of a call on device arrays is on the GPU, though it is given host copies."""
    found: list[bool] = []
    map_nested(lambda value: found.append(is_on_gpu(value)), [*values])
    return choice.target(CUDA) if any(found) else contextlib.nullcontext()


def subject_of(call: Call, machine: Machine, survey: Survey) -> Subject:
    kind = lanewise.LanewiseSubject if lanewise.applies(call) else WholeSubject
    return kind(call, machine, survey)


class Checker:
    """Makes one report of one or more calls of a function."""

    def __init__(
        self, progress: Callable[[int, int], object] | None = None, calls: int = 1
    ) -> None:
        self._progress, self._calls = progress or (lambda done, total: None), calls
        self._machine, self._survey, self._blame = Machine(), Survey(), Blame()
        self._tallies: list[Tally] = []
        self._untracked: dict[Location, str] = {}

    def add(self, call: Call, observe: Callable[[Piece, NDArray], None] | None = None) -> Subject:
        """`observe` is given each piece of the results, with its ulps."""
        self._latest = subject = subject_of(call, self._machine, self._survey)
        total = sum(map(math.prod, subject.shapes))
        if not self._tallies:
            self._tallies = [Tally(total * self._calls, narrowing) for narrowing in (False, True)]
        errors, narrowing = self._tallies
        is_lanewise, done = isinstance(subject, lanewise.LanewiseSubject), 0
        for piece in subject.pieces():
            with default_arithmetic():
                ulps = errors.add(subject, piece)
                if piece.narrowing:
                    narrowing.add(subject, piece)
                self._blame.add(subject, piece, ulps)
            if observe:
                observe(piece, ulps)
            if is_lanewise and piece.output == len(subject.shapes) - 1:
                self._progress(done := done + len(ulps), total // len(subject.shapes))

        def report_share(share: float) -> None:  # for a whole call, experiments take the time
            if not is_lanewise:
                self._progress(int(share * total), total)

        with default_arithmetic():
            self._blame.settle(subject, report_share)
        report_share(1)
        self._untracked |= subject.untracked
        return subject

    def report(self) -> Report:
        subject, (errors, narrowing) = self._latest, self._tallies
        function = traced_function(subject.call.function)
        with default_arithmetic():
            findings, roundings = self._blame.findings(errors.count)
        return Report(
            **vars(errors.errors()),
            name=getattr(function, "__name__", type(function).__name__),
            target=choice.current_target(),
            dtypes=tuple(dtype.name for dtype in subject.dtypes),
            findings=findings,
            roundings=roundings,
            narrowing=narrowing.errors() if narrowing.count else None,
            sites=tuple((file, line) for file, line in self._survey.lines),
            untracked=tuple(Untracked(*loc, loc.text, why) for loc, why in self._untracked.items()),
        )
