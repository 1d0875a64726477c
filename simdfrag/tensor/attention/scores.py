"""What a score is: the formula on lanes, and one score in float64 for when that overflows."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ... import core as sf
from ..accumulators import DType

_SHRINK = 2.0**-540  # float64 features times this have products that sum without overflow


class Scoring(NamedTuple):
    """The arguments that the scores depend on. A mask that was not given is empty."""

    q: sf.Memory
    k: sf.Memory
    keep: sf.Memory
    biases: list[sf.Memory]
    reach: sf.Scalar  # query i may see the keys up to i + this
    scale: sf.Scalar
    scale64: sf.Scalar
    softcap: sf.Scalar  # 0 for none

    def bias64(self, place: tuple[sf.Scalar, ...]) -> sf.Scalar:
        """What the mask adds to one score, of whichever type it is."""
        total = sf.where(self.keep.load(place, fill=True), np.float64(0), -np.inf)
        for bias in self.biases:
            total += bias[place].astype(np.float64)
        return total

    def score64(self, place: tuple[sf.Scalar, ...]) -> tuple[sf.Scalar, sf.Scalar]:
        """One score before the mask, and whether it is -inf by right rather than by overflow."""
        *batch, query, key = place
        plain, shrunk = np.float64(0), np.float64(0)
        for e in sf.range(self.q.shape[3]):
            a = self.q[(*batch, query, e)].astype(np.float64)
            b = self.k[(*batch, key, e)].astype(np.float64)
            plain = sf.mac(a, b, plain)
            shrunk = sf.mac(a * _SHRINK, b * _SHRINK, shrunk)
        finite_features = sf.isfinite(shrunk)
        score = plain * self.scale64
        if finite_features and not sf.isfinite(plain):
            score = shrunk * (self.scale64 / _SHRINK) / _SHRINK
        if self.softcap > 0:
            score = capped(score, self.softcap)
        return score, ~finite_features & (score == -np.inf)


def scaled(products: sf.Value, scale: sf.Scalar | int) -> sf.Value:
    """An infinite score becomes NaN, so that one that overflowed cannot pass for a masked one."""
    scores = products * scale
    return sf.mac(scores, 0, scores)


def capped(scores: sf.Value, softcap: sf.Scalar) -> sf.Value:
    # tanh is in the working type: that of float32 has the same bits on every target.
    ratio = (scores / softcap.astype(scores.dtype)).astype(softcap.dtype)
    return (sf.tanh(ratio) * softcap).astype(scores.dtype)


def narrowed(scores: sf.Value, wide: DType) -> tuple[sf.Value, sf.Value]:
    """Scores in the working type, and where they were too low for it and had to be clamped.

    A clamped score rightly has the weight 0, unless its query has no greater one.
    """
    scores = scores.astype(wide)
    low = scores == -np.inf
    return sf.where(low, np.finfo(wide).min, scores), low


def biased(scores: sf.Value, terms: sf.Value) -> tuple[sf.Value, sf.Value]:
    """As `narrowed`, with a float mask added. Its -inf hides a key whatever the score."""
    common = sf.result_type(scores.dtype, terms.dtype)
    terms = terms.astype(common)
    hidden = (scores == -np.inf) | (terms == -np.inf)
    sums, low = narrowed(scores.astype(common) + terms, scores.dtype)
    return sf.where(hidden, -np.inf, sums), low & ~hidden
