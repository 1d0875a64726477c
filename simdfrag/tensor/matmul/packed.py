"""`sf.pack`: a matrix of weights in the order that a product reads it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import NoReturn

from numpy.lib.array_utils import normalize_axis_index

from ... import core as sf
from ..accumulators import DType
from ..shapes import move
from .operands import PANEL


class Packed:
    """What `sf.pack` gives. In `sf.linear` and `sf.matmul` it stands for the matrix it was made of.

    Its layout may change between releases, so a pickle holds the matrix.
    """

    __slots__ = ("_axis", "_outputs", "_panels")

    def __init__(self, panels: sf.Tensor, outputs: int, axis: int) -> None:
        """`panels` has the shape (panels, steps, PANEL), with zeros past the last output."""
        self._panels, self._outputs, self._axis = panels, outputs, axis

    @property
    def shape(self) -> tuple[int, int]:
        """That of the matrix."""
        steps = self._panels.shape[1]
        return (self._outputs, steps) if self._axis else (steps, self._outputs)

    @property
    def ndim(self) -> int:
        """Always 2."""
        return 2

    @property
    def dtype(self) -> DType:
        """The element type."""
        return sf.result_type(self._panels)

    @property
    def nbytes(self) -> int:
        """The memory that it takes."""
        return self._panels.nbytes

    @property
    def T(self) -> Packed:
        """The transpose, in the same memory."""
        return Packed(self._panels, self._outputs, 1 - self._axis)

    def unpack(self) -> sf.Tensor:
        """The matrix as a new array, with the bits that it had."""
        return unpacked(*fields(self))

    @property
    def __array_interface__(self) -> NoReturn:
        """For whatever converts it. With `__array__`, an `@sf.op` would try to."""
        raise TypeError(
            "only sf.matmul and the weights of sf.linear take a packed matrix; "
            "its unpack() gives an array"
        )

    def __reduce__(self) -> tuple[Callable[..., Packed], tuple[sf.Tensor, int]]:
        return pack, (self.unpack(), self._axis)

    def __repr__(self) -> str:
        return f"<{self.dtype} matrix of shape {self.shape}, packed along axis {self._axis}>"


fields: Callable[[Packed], tuple[sf.Tensor, int, int]] = attrgetter("_panels", "_outputs", "_axis")
"""The arguments that a `Packed` was made of."""


def _parts(panels: sf.Tensor, matrix: sf.Tensor) -> Iterator[tuple[sf.Tensor, sf.Tensor]]:
    """Matching views of the panels, and of a matrix of shape (steps, outputs)."""
    steps, outputs = matrix.shape
    whole, rest = divmod(outputs, PANEL)
    yield panels[:whole], matrix[:, : whole * PANEL].reshape(steps, whole, PANEL).transpose(1, 0, 2)
    if rest:
        yield panels[whole, :, :rest], matrix[:, whole * PANEL :]


@sf.op(arrays=("w",))
def _panels(w: sf.Tensor, axis: int) -> tuple[sf.Tensor, int, int]:
    if w.ndim != 2:
        raise ValueError(f"pack takes a matrix, not an array of shape {w.shape}")
    axis = normalize_axis_index(axis, 2)
    steps, outputs = (matrix := w.T if axis else w).shape
    panels = sf.empty((sf.cdiv(outputs, PANEL), steps, PANEL), w.dtype, like=w)
    sf.copyto(panels[outputs // PANEL :], False)
    for part, source in _parts(panels, matrix):
        move(part, source)
    return panels, outputs, axis


@sf.op
def unpacked(panels: sf.Tensor, outputs: int, axis: int) -> sf.Tensor:
    steps = panels.shape[1]
    w = sf.empty((outputs, steps) if axis else (steps, outputs), panels.dtype, like=panels)
    for part, destination in _parts(panels, w.T if axis else w):
        move(destination, part)
    return w


def pack(w: sf.Tensor | Packed, axis: int = -1) -> Packed:
    """A copy of a matrix, in its own type, laid out for `linear` and `matmul`. No bit changes.

    `axis` is the one that products will sum along: the last for `sf.linear(x, w)`, and 0 for
    `sf.matmul(x, w)`. A product along the other has the right bits too, but gains no speed.
    """
    return Packed(*_panels(w.unpack() if isinstance(w, Packed) else w, axis))
