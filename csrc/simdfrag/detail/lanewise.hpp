// Runs one operation over N lanes, in the widest registers that they fill.
#ifndef SIMDFRAG_DETAIL_LANEWISE_HPP
#define SIMDFRAG_DETAIL_LANEWISE_HPP

#include "../scalars.hpp"

namespace simdfrag::detail {

template <class T> struct FormatOf {
    static_assert(same<T, float>, "simdfrag::Array holds simdfrag::half, simdfrag::bfloat16 or float");
    using type = primitives::F32;
};
template <class F> struct FormatOf<Float16<F>> { using type = F; };
template <class T> using Format = typename FormatOf<T>::type;

// The lanes of the register beyond Count are zero.
template <class Width, int Count, class T> static SIMDFRAG_INLINE auto load(const T *from) {
    auto value = Width::zero(Format<T>{});
    memcpy(&value, from, Count * sizeof(T));
    return value;
}

template <class Width, int Count, class Op, class T, class... Operands>
static SIMDFRAG_INLINE void step(T *to, const Operands *...from) {
    const auto value = Width::run(Format<T>{}, Op{}, load<Width, Count>(from)...);
    memcpy((void *)to, &value, Count * sizeof(T));
}

template <int N, class Op, class T, class... Operands>
static SIMDFRAG_INLINE void lanewise(T *to, const Operands *...from) {
    using primitives::Narrow;
    using primitives::One;
    using primitives::Wide;
    constexpr int lanes = primitives::has_vectors<Format<T>> ? Wide::lanes : 1;
    constexpr int rest = N % lanes, full = N - rest;
#ifdef __CUDA_ARCH__
#pragma unroll // or the array would not stay in registers
#endif
    for (int i = 0; i != full; i += lanes) {
        if constexpr (lanes == 1) step<One, 1, Op>(to + i, (from + i)...);
        else step<Wide, lanes, Op>(to + i, (from + i)...);
    }
    if constexpr (rest > Narrow::lanes) step<Wide, rest, Op>(to + full, (from + full)...);
    else if constexpr (rest > 1) step<Narrow, rest, Op>(to + full, (from + full)...);
    else if constexpr (rest == 1) step<One, 1, Op>(to + full, (from + full)...);
}

} // namespace simdfrag::detail

#endif
