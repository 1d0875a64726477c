"""`sf.pack`: a matrix of weights in the order that a product reads it."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from numpy.lib.array_utils import normalize_axis_index

from ... import core as sf
from ..accumulators import DType
from ..shapes import move
from .operands import PANEL


class Packed:
    """What `sf.pack` gives. In `sf.linear` and `sf.matmul` it stands for the matrix it was made of.

    `panels` has the shape (panels, steps, PANEL), with zeros past the last output. That layout may
    change, so a pickle holds the matrix.
    """

    __slots__ = ("axis", "outputs", "panels")

    def __init__(self, panels: sf.Tensor, outputs: int, axis: int) -> None:
        self.panels, self.outputs, self.axis = panels, outputs, axis

    @property
    def shape(self) -> tuple[int, int]:
        """That of the matrix."""
        steps = self.panels.shape[1]
        return (self.outputs, steps) if self.axis else (steps, self.outputs)

    @property
    def ndim(self) -> int:
        """Always 2."""
        return 2

    @property
    def dtype(self) -> DType:
        """The element type."""
        return sf.result_type(self.panels)

    @property
    def T(self) -> Packed:
        """The transpose, in the same memory."""
        return Packed(self.panels, self.outputs, 1 - self.axis)

    def unpack(self) -> sf.Tensor:
        """The matrix as a new array, with the bits that it had."""
        return unpacked(self.panels, self.outputs, self.axis)

    def __reduce__(self) -> tuple[Callable[..., Packed], tuple[sf.Tensor, int]]:
        return pack, (self.unpack(), self.axis)

    def __repr__(self) -> str:
        return (
            f"<packed {self.dtype} matrix of shape {self.shape}, for sums along axis {self.axis}>"
        )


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
