"""`check`. The work is in accuracy/models, since `sf.accuracy.check` takes a module too."""

from __future__ import annotations

from collections.abc import Callable

from ..accuracy import Report
from ..accuracy.models.checking import check_model
from ..runtime.fp_mode import in_default_mode


@in_default_mode
def check(
    model: Callable[..., object],
    /,
    *inputs: object,
    progress: Callable[[int, int], object] | None = None,
    **keywords: object,
) -> Report:
    """Measures `model(*inputs, **keywords)` against float64, and names the modules to blame.

    `model` is a module or any function of tensors, and is left as it was. A long run shows its
    progress, unless `progress(done, total)` is there to be called.
    """
    if not callable(model):
        raise TypeError(f"check takes a module or a function, not {type(model).__name__}")
    return check_model(model, inputs, keywords, progress)
