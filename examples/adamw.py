"""One AdamW step on bfloat16 state, in place. Stochastic rounding keeps the small updates."""

import numpy as np

import simdfrag as sf
from simdfrag import Memory, Scalar, bfloat16, float32

LANES, BETA1, BETA2, EPS, DECAY = 64, 0.9, 0.999, 1e-8, 0.01


@sf.program
def update(w: Memory, m: Memory, v: Memory, grad: Memory, step: Scalar, rate: Scalar) -> None:
    i = sf.program_id() * LANES
    weights, mean, square, g = (x.load(i, LANES).astype(float32) for x in (w, m, v, grad))
    mean = BETA1 * mean + (1 - BETA1) * g
    square = BETA2 * square + (1 - BETA2) * g * g
    direction = mean / (1 - BETA1**step) / (sf.sqrt(square / (1 - BETA2**step)) + EPS)
    weights -= rate * (direction + DECAY * weights)
    for k, (state, value) in enumerate([(w, weights), (m, mean), (v, square)]):
        seed = 3 * step + k  # the element's index is the counter, so no two draws are the same
        state.store(i, sf.astype(value, bfloat16, rounding="stochastic", seed=seed, counter=i))


def adamw(w: sf.Tensor, m: sf.Tensor, v: sf.Tensor, g: sf.Tensor, step: int, rate: float) -> None:
    """The arrays have one axis, and the first step is number 1."""
    update[sf.cdiv(len(w), LANES)](w, m, v, g, step, rate)


if __name__ == "__main__":
    ones = np.ones(4096, bfloat16)
    w, m, v = ones.copy(), ones * 0, ones * 0
    for step in range(1, 101):
        adamw(w, m, v, ones, step, 1e-4)  # rounding to nearest would leave each weight at 1
    print(f"the mean weight is {sf.mean(w, dtype=float32):.4f}; in float64 it is 0.9899")
