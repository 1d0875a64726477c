// What the template library asks of the compiler.
#ifndef SIMDFRAG_DETAIL_CONFIG_HPP
#define SIMDFRAG_DETAIL_CONFIG_HPP

#if __cplusplus < 201703L
#error "simdfrag/array.hpp needs C++17 or later"
#endif

#if defined(__FAST_MATH__) || __FINITE_MATH_ONLY__ || defined(__ASSOCIATIVE_MATH__) || \
    defined(__NO_SIGNED_ZEROS__)
#error "fast math changes simdfrag's results: build without -ffast-math, -Ofast and their parts"
#endif

// Clang defines no macro for the other parts, but refuses this pragma under them.
#if defined(__clang__) && !defined(__CUDACC__)
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wignored-pragmas"
#pragma float_control(except, on, push) // fast math changes simdfrag's results: build without it
#pragma float_control(pop)
#pragma clang diagnostic pop
#endif

#if __FLT_EVAL_METHOD__ == 2 || __FLT_EVAL_METHOD__ < 0
#error "x87 arithmetic changes simdfrag's results: build with -msse2 -mfpmath=sse"
#endif

// Every function is inlined, even at -O0. A linker so has no copies to choose between, of which one
// might hold instructions that another file was built to avoid.
#ifdef __CUDACC_RTC__
#define SIMDFRAG_INLINE __device__ __forceinline__
#elif defined(__CUDACC__)
#define SIMDFRAG_INLINE __host__ __device__ __forceinline__
#else
#define SIMDFRAG_INLINE inline __attribute__((always_inline))
#endif

// NVRTC has no standard library.
namespace simdfrag::detail {

template <class A, class B> constexpr bool same = false;
template <class A> constexpr bool same<A, A> = true;

template <bool> struct Enable {};
template <> struct Enable<true> { using type = int; };
template <bool Condition> using If = typename Enable<Condition>::type;

template <class T> struct Identity { using type = T; };
template <class T> using Undeduced = typename Identity<T>::type;

} // namespace simdfrag::detail

#endif
