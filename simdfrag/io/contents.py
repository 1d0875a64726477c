"""What the reader of each format gives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn, TypeAlias

from ..ir.dtypes import NDArray

LONE_NAME = "arr_0"
"""Where a format needs names, a lone array gets NumPy's, and a mark that tells it from a dict."""

_ARITHMETIC = "add sub mul matmul truediv floordiv mod pow lshift rshift and or xor"
_OTHER_USES = "array getitem setitem len iter bool int float neg abs eq ne lt le gt ge"


class Unreadable:
    """Holds the place of an entry whose type simdfrag lacks. Any use of it raises the reason."""

    def __init__(self, kind: type[Exception], reason: str) -> None:
        self._kind, self._reason = kind, reason

    def __repr__(self) -> str:
        return f"<{self._reason}>"

    def refuse(self, *args: object, **keywords: object) -> NoReturn:
        raise self._kind(self._reason)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):  # a probe for a protocol, as by pickle
            raise AttributeError(name)
        self.refuse()


for _name in [*_OTHER_USES.split(), *(r + op for op in _ARITHMETIC.split() for r in ("", "r"))]:
    setattr(Unreadable, f"__{_name}__", Unreadable.refuse)

Entry: TypeAlias = NDArray | Unreadable


class Contents(NamedTuple):
    """An open file, of which no array has been read yet."""

    names: Sequence[str]
    read: Callable[[Sequence[str]], dict[str, Entry]]
    marked: bool = False  # as saved from one array, which another program may have added to

    @property
    def lone(self) -> bool:
        """Whether it stands for one array, and not for a dict."""
        return self.marked and self.names == [LONE_NAME]


def listed(names: Sequence[str], limit: int = 12) -> str:
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more or "none"
