/* The bfloat16 `mac` of a target with a float32 FMA, whose header owes <prefix>_sticky_mac_f32. */
#ifndef SIMDFRAG_BFLOAT_H
#define SIMDFRAG_BFLOAT_H

/* Steps `sum`, which is a*b + c rounded, toward the exact value if it is a tie of bfloat16. A
 * product is exact in float64, and so is the larger term less a sum of only nine bits. */
SF_INLINE sf_f32 sf_off_tie(sf_f32 a, sf_f32 b, sf_f32 c, sf_f32 sum) {
    if ((sf_bits_f32(sum) & 0xffff) != 0x8000) return sum;
    const sf_f64 product = (sf_f64)a * b;
    const sf_f64 error = fabs(product) > fabs((sf_f64)c) ? product - sum + c : c - (sf_f64)sum + product;
    return sf_view_f32(sf_bits_f32(sum) + (error * sum > 0) - (error * sum < 0));
}
SF_INLINE sf_f32 sf_sticky_mac_f32(sf_f32 a, sf_f32 b, sf_f32 c) {
    return sf_off_tie(a, b, c, fmaf(a, b, c));
}

#define SF_FROM_BF16(P, a) P##_view_f32(P##_u32_from_u16(a) << 16)

/* From a float32 sum that rounds as the exact one does. A NaN among these has no low bits. */
#define SF_MAC_BF16(P) \
    SF_INLINE P##_u16 P##_mac_bf16(P##_u16 a, P##_u16 b, P##_u16 c) { \
        const P##_u32 sum = P##_bits_f32(P##_sticky_mac_f32( \
            SF_FROM_BF16(P, a), SF_FROM_BF16(P, b), SF_FROM_BF16(P, c))); \
        return P##_u16_from_u32((sum + 0x7fff + (sum >> 16 & 1)) >> 16); \
    }
SF_MAC_BF16(sf)

#endif
