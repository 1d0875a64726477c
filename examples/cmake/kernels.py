"""The kernel that the build exports as blend.h."""

import simdfrag as sf


@sf.kernel
def blend(x: sf.Value, y: sf.Value) -> sf.Value:
    mixed: sf.Value = sf.mac(y - x, 0.3, x)
    return mixed
