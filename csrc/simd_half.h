/* Half arithmetic for hardware without it, from float32 primitives.
 *
 * Included once for each width, with SF_HALF_PREFIX set to sf, sfv or sfw. */

#define P(name) SF_JOIN(SF_HALF_PREFIX, name)

/* float32 has more than twice the bits of half, so for one operation, rounding there first cannot
 * change the half result. */
#define SF_THROUGH_F32(op) \
    SF_INLINE P(u16) P(op##_f16)(P(u16) a, P(u16) b) { \
        return P(f16_from_f32)(P(op##_f32)(P(f32_from_f16)(a), P(f32_from_f16)(b))); \
    }
SF_THROUGH_F32(add)
SF_THROUGH_F32(subtract)
SF_THROUGH_F32(multiply)

/* That does not hold for a*b + c: the float32 sum can land on a tie of half that the exact sum is
 * beside. Rounding the sum to odd keeps it off the tie. The product is exact in float32, and
 * Knuth's TwoSum gives what the addition dropped. */
#ifndef SF_OWN_MAC_F16
SF_INLINE P(u16) P(mac_f16)(P(u16) a, P(u16) b, P(u16) c) {
    const P(f32) product = P(f32_from_f16)(a) * P(f32_from_f16)(b), addend = P(f32_from_f16)(c);
    const P(f32) sum = product + addend, share = sum - product;
    const P(f32) error = (product - (sum - share)) + (addend - share);
    const P(f32) side = error * sum; /* NaN if the sum is not finite, which leaves it alone */
    const P(u32) too_large = (P(u32))(side < 0.0f) & 1, too_small = (P(u32))(side > 0.0f) & 1;
    return P(f16_from_f32)(P(view_f32)((P(bits_f32)(sum) - too_large) | too_large | too_small));
}
#endif

#undef P
#undef SF_THROUGH_F32
#undef SF_OWN_MAC_F16
#undef SF_HALF_PREFIX
