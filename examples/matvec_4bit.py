"""A 4-bit matrix times a half vector. The weights are unpacked in registers, and never stored."""

import numpy as np
from numpy.typing import NDArray

import simdfrag as sf
from simdfrag import Memory, float32, half

GROUP = 32  # weights that share a scale. Byte j has weight j in its low bits, and j + 16 above


@sf.program
def multiply_rows(packed: Memory, scales: Memory, x: Memory, out: Memory) -> None:
    row, total = sf.program_id(), sf.Array[float32, GROUP].zeros()
    for group in range(scales.shape[1]):
        both = packed.load((row, group * (GROUP // 2)), GROUP // 2)
        weights = (sf.concat([both & 15, both >> 4]).astype(float32) - 8) * scales[row, group]
        total = sf.mac(weights, x.load(group * GROUP, GROUP), total)
    out[row] = total.sum().astype(half)


@sf.op
def matvec_4bit(packed: NDArray[np.uint8], scales: NDArray[half], x: NDArray[half]) -> sf.Tensor:
    out: sf.Tensor = sf.empty(len(packed), half, like=x)
    multiply_rows[len(out)](packed, scales, x, out)
    return out


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    codes = rng.integers(16, size=(100, 8, GROUP), dtype=np.uint8)
    scales, x = rng.random((100, 8)).astype(half), rng.random(8 * GROUP).astype(half)
    packed = (codes[..., :16] | codes[..., 16:] << 4).reshape(100, -1)
    exact = ((codes - 8.0) * scales[..., None]).reshape(100, -1) @ x
    print(f"at most {sf.accuracy.ulp_error(matvec_4bit(packed, scales, x), exact).max():.2f} ulp")
