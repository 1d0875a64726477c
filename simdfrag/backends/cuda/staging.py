"""Takes host arrays to a device for one launch, and brings back those that it writes."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

import numpy as np

from ...codegen.cuda.cu import VECTOR_BYTES
from ..base import Tensor
from ..layout import address, outline_at, overlap, same_elements
from ..strides import is_aligned, is_sparse
from .array import DeviceArray, Place


class Staging:
    """In `operands`, those numbered by `arrays` are on the device. Any overlap among them holds."""

    def __init__(
        self,
        place: Place,
        operands: Sequence[Tensor],
        arrays: Iterable[int],
        written: Collection[int],
    ) -> None:
        self._hosts = {i: x for i in arrays if isinstance(x := operands[i], np.ndarray)}
        self._written = [i for i in written if i in self._hosts]
        self._staged: dict[int, DeviceArray] = {}
        spread = [i for i in self._hosts if not self._pack(place, i)]
        for start, stop, members in self._regions(spread):
            self._mirror(place, start, stop, members)
        self.operands = [self._staged.get(i, x) for i, x in enumerate(operands)]

    def _pack(self, place: Place, i: int) -> bool:
        """Sends just the elements of an array, if its layout cannot or should not be kept."""
        host = self._hosts[i]
        aligned = is_aligned(address(host), host)
        if host.size and aligned and not is_sparse(host):
            return False
        twins = [j for j, other in self._hosts.items() if same_elements(host, other)]
        for j, other in self._hosts.items():
            if j not in twins and {j, *twins} & {*self._written} and overlap(host, other):
                if aligned:
                    return False
                raise ValueError(
                    "on a GPU, a misaligned array cannot share memory with another that is "
                    "written, or be written; copy one of them"
                )
        first = twins[0]
        self._staged[i] = place.upload(host) if first == i else self._staged[first].view(host.dtype)
        return True

    def _regions(self, members: Sequence[int]) -> list[tuple[int, int, list[int]]]:
        """Disjoint ranges of host addresses, each with the arrays that lie in it."""
        bounds = [(*np.lib.array_utils.byte_bounds(self._hosts[i]), i) for i in members]
        regions: list[tuple[int, int, list[int]]] = []
        for start, stop, i in sorted(bounds):
            inside: list[int] = []
            if regions and start < regions[-1][1]:
                start, end, inside = regions.pop()
                stop = max(stop, end)
            regions.append((start, stop, [*inside, i]))
        return regions

    def _mirror(self, place: Place, start: int, stop: int, members: Sequence[int]) -> None:
        skip = start % VECTOR_BYTES  # every array stays as aligned as it was
        region = place.upload(outline_at(start, (stop - start,), (1,), np.dtype(np.uint8)), skip)
        for i in members:
            host = self._hosts[i]
            at = address(region) + address(host) - start
            fields = (host.shape, host.strides, host.dtype, region._place, region._owner)
            self._staged[i] = DeviceArray(at, *fields)

    def bring_back(self) -> None:
        """Updates the elements of the written arrays, and no byte between them."""
        for i in self._written:
            self._hosts[i][...] = self._staged[i].numpy()
