// simdfrag::Array<T, N>: fragments of half, bfloat16 or float, with the bits of the Python library
// on the host and on a GPU. See docs/guide/cpp.md.
#ifndef SIMDFRAG_ARRAY_HPP
#define SIMDFRAG_ARRAY_HPP

#include "detail/lanewise.hpp"
#include "scalars.hpp"

namespace simdfrag {
namespace detail {

// The largest power of two that divides the size, up to the 16 bytes that a GPU moves at once.
template <class T, int N> constexpr unsigned alignment = (N * sizeof(T) | 16) & (0 - (N * sizeof(T) | 16));

} // namespace detail

// N elements and no padding, whatever the compiler and its flags.
template <class T, int N> struct alignas(detail::alignment<T, N>) Array {
    static_assert(N > 0, "simdfrag::Array needs at least one lane");
    using value_type = T;
    using CudaPair = typename detail::Cuda<detail::Format<T>>::Pair;

    T lanes[N];

    Array() = default;
    SIMDFRAG_INLINE explicit Array(T each) {
        for (int i = 0; i < N; i++) lanes[i] = each;
    }
    template <class... Values, detail::If<sizeof...(Values) == N && (N > 1)> = 0>
    SIMDFRAG_INLINE Array(Values... values) : lanes{T(values)...} {}
    template <class C, detail::If<detail::same<C, CudaPair> && N == 2> = 0>
    SIMDFRAG_INLINE Array(const C &pair) : Array(detail::bit_cast<Array>(pair)) {}

    template <class C, detail::If<detail::same<C, CudaPair> && N == 2> = 0>
    SIMDFRAG_INLINE operator C() const {
        return detail::bit_cast<C>(*this);
    }

    // These copy the bits of N elements, and need no alignment beyond an element's.
    template <class Element> static SIMDFRAG_INLINE Array load(const Element *from) {
        static_assert(sizeof(Element) == sizeof(T), "load converts nothing: use astype");
        Array a;
#ifdef __CUDA_ARCH__ // where memcpy would go a byte at a time
        for (int i = 0; i < N; i++) a[i] = detail::bit_cast<T, Element>(from[i]);
#else
        memcpy((void *)&a, (const void *)from, sizeof a);
#endif
        return a;
    }
    template <class Element> SIMDFRAG_INLINE void store(Element *to) const {
        static_assert(sizeof(Element) == sizeof(T), "store converts nothing: use astype");
#ifdef __CUDA_ARCH__
        const Array a = *this; // which `to` cannot overlap
        for (int i = 0; i < N; i++) to[i] = detail::bit_cast<Element>(a[i]);
#else
        memmove((void *)to, (const void *)this, sizeof *this);
#endif
    }

    static SIMDFRAG_INLINE constexpr int size() { return N; }
    SIMDFRAG_INLINE T &operator[](int i) { return lanes[i]; }
    SIMDFRAG_INLINE const T &operator[](int i) const { return lanes[i]; }
    SIMDFRAG_INLINE T *begin() { return lanes; }
    SIMDFRAG_INLINE const T *begin() const { return lanes; }
    SIMDFRAG_INLINE T *end() { return lanes + N; }
    SIMDFRAG_INLINE const T *end() const { return lanes + N; }
};

namespace detail {

// A GPU reads a copy in the fewest loads. GCC would make a copy one lane at a time.
#ifdef __CUDA_ARCH__
template <class A> using Operand = A;
#else
template <class A> using Operand = const A &;
#endif

template <class A, class B, If<same<A, B>> = 0>
static SIMDFRAG_INLINE Operand<A> spread(const B &a) { return a; }
template <class A> static SIMDFRAG_INLINE A spread(typename A::value_type a) { return A(a); }

template <class Op, class A, class... Operands> static SIMDFRAG_INLINE A apply(const Operands &...operands) {
    A result;
    lanewise<A::size(), Op>(result.lanes, spread<A>(operands).lanes...);
    return result;
}

// The first Array among some operands.
template <class... Operands> struct FirstArray {};
template <class A, class... Rest> struct FirstArray<A, Rest...> : FirstArray<Rest...> {};
template <class T, int N, class... Rest> struct FirstArray<Array<T, N>, Rest...> {
    using type = Array<T, N>;
};

template <class A> constexpr bool is_array = false;
template <class T, int N> constexpr bool is_array<Array<T, N>> = true;

template <class... Operands> struct FirstFloat16 {};
template <class A, class... Rest> struct FirstFloat16<A, Rest...> : FirstFloat16<Rest...> {};
template <class F, class... Rest> struct FirstFloat16<Float16<F>, Rest...> { using type = Float16<F>; };

} // namespace detail

#define SIMDFRAG_OPERATOR(symbol, Op) \
    template <class T, int N> \
    static SIMDFRAG_INLINE Array<T, N> operator symbol(const Array<T, N> &a, const Array<T, N> &b) { \
        return detail::apply<detail::primitives::Op, Array<T, N>>(a, b); \
    } \
    template <class T, int N> \
    static SIMDFRAG_INLINE Array<T, N> operator symbol(const Array<T, N> &a, detail::Undeduced<T> b) { \
        return a symbol Array<T, N>(b); \
    } \
    template <class T, int N> \
    static SIMDFRAG_INLINE Array<T, N> operator symbol(detail::Undeduced<T> a, const Array<T, N> &b) { \
        return Array<T, N>(a) symbol b; \
    } \
    template <class T, int N, class B> \
    static SIMDFRAG_INLINE Array<T, N> &operator symbol##=(Array<T, N> &a, const B &b) { \
        return a = a symbol b; \
    }
SIMDFRAG_OPERATOR(+, Add)
SIMDFRAG_OPERATOR(-, Subtract)
SIMDFRAG_OPERATOR(*, Multiply)
#undef SIMDFRAG_OPERATOR

template <class T, int N> static SIMDFRAG_INLINE Array<T, N> operator-(Array<T, N> a) {
    for (int i = 0; i < N; i++) a[i] = -a[i];
    return a;
}

// a*b + c, rounded once. One or two of the operands may be scalars.
template <class A, class B, class C, class Result = typename detail::FirstArray<A, B, C>::type>
static SIMDFRAG_INLINE Result mac(const A &a, const B &b, const C &c) {
    return detail::apply<detail::primitives::Mac, Result>(a, b, c);
}

// The same on scalars, of which at least one is a half or a bfloat16.
template <class A, class B, class C, class T = typename detail::FirstFloat16<A, B, C>::type,
          detail::If<!detail::is_array<A> && !detail::is_array<B> && !detail::is_array<C>> = 0>
static SIMDFRAG_INLINE T mac(A a, B b, C c) {
    using namespace detail::primitives;
    return T::from_bits(One::run(detail::Format<T>{}, Mac{}, T(a).bits, T(b).bits, T(c).bits));
}

// accum = mac(a[i], b[i], accum) for i ascending, in the type of the arrays.
template <class Format, int N>
static SIMDFRAG_INLINE Float16<Format> dot(Array<Float16<Format>, N> a, Array<Float16<Format>, N> b,
                                           Float16<Format> accum) {
    for (int i = 0; i < N; i++) accum = mac(a[i], b[i], accum);
    return accum;
}

// The same in float.
template <class T, int N> static SIMDFRAG_INLINE float dot(Array<T, N> a, Array<T, N> b, float accum) {
    using namespace detail::primitives;
    for (int i = 0; i < N; i++) accum = One::run(F32{}, Mac{}, float(a[i]), float(b[i]), accum);
    return accum;
}

// CUDA's scalars would otherwise convert to float, and so choose the wider chain.
template <class Format, int N, class C,
          detail::If<detail::same<C, typename detail::Cuda<Format>::Single>> = 0>
static SIMDFRAG_INLINE C dot(Array<Float16<Format>, N> a, Array<Float16<Format>, N> b, C accum) {
    return dot(a, b, Float16<Format>(accum));
}

// Each lane in another type, rounded once.
template <class To, class T, int N> static SIMDFRAG_INLINE Array<To, N> astype(Array<T, N> a) {
    Array<To, N> result;
    for (int i = 0; i < N; i++) result[i] = To(float(a[i]));
    return result;
}

} // namespace simdfrag

#endif
