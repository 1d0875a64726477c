// simdfrag::half and simdfrag::bfloat16, for host and device.
#ifndef SIMDFRAG_SCALARS_HPP
#define SIMDFRAG_SCALARS_HPP

#include "detail/primitives.hpp"

// Templates convert to and from these, so CUDA's headers may come before, after or not at all.
struct __half;
struct __half2;
struct __nv_bfloat16;
struct __nv_bfloat162;

namespace simdfrag {
namespace detail {

template <class Format> struct Cuda {
    struct Single;
    struct Pair;
};
template <> struct Cuda<primitives::F16> {
    using Single = ::__half;
    using Pair = ::__half2;
};
template <> struct Cuda<primitives::BF16> {
    using Single = ::__nv_bfloat16;
    using Pair = ::__nv_bfloat162;
};

template <class To, class From> static SIMDFRAG_INLINE To bit_cast(From from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    memcpy((void *)&to, (const void *)&from, sizeof to);
    return to;
}

} // namespace detail

// A float of 16 bits. A number converts to it, rounding once; the way back to float is explicit, so
// that no expression is kept wide by accident.
template <class Format> struct Float16 {
    unsigned short bits;

    Float16() = default;
    SIMDFRAG_INLINE Float16(float a) : bits(detail::primitives::narrow(Format{}, a)) {}
    SIMDFRAG_INLINE Float16(double a) : Float16(detail::primitives::to_odd(a)) {}
    template <class Integer, class = decltype(Integer() % 1)>
    SIMDFRAG_INLINE Float16(Integer a) : Float16(detail::primitives::integer_to_odd(a)) {}
    template <class C, detail::If<detail::same<C, typename detail::Cuda<Format>::Single>> = 0>
    SIMDFRAG_INLINE Float16(const C &a) : bits(detail::bit_cast<unsigned short>(a)) {}

    static SIMDFRAG_INLINE Float16 from_bits(unsigned short bits) {
        return detail::bit_cast<Float16>(bits);
    }

    SIMDFRAG_INLINE explicit operator float() const {
        return detail::primitives::widen(Format{}, bits);
    }
    template <class C, detail::If<detail::same<C, typename detail::Cuda<Format>::Single>> = 0>
    SIMDFRAG_INLINE operator C() const {
        return detail::bit_cast<C>(bits);
    }

    friend SIMDFRAG_INLINE Float16 operator-(Float16 a) { return from_bits(a.bits ^ 0x8000); }

#define SIMDFRAG_OPERATOR(symbol, Op) \
    friend SIMDFRAG_INLINE Float16 operator symbol(Float16 a, Float16 b) { \
        using namespace detail::primitives; \
        return from_bits(One::run(Format{}, Op{}, a.bits, b.bits)); \
    } \
    SIMDFRAG_INLINE Float16 &operator symbol##=(Float16 b) { return *this = *this symbol b; }
    SIMDFRAG_OPERATOR(+, Add)
    SIMDFRAG_OPERATOR(-, Subtract)
    SIMDFRAG_OPERATOR(*, Multiply)
#undef SIMDFRAG_OPERATOR
};

using half = Float16<detail::primitives::F16>;
using bfloat16 = Float16<detail::primitives::BF16>;

} // namespace simdfrag

#endif
