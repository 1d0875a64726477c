"""Names that C, C++ and CUDA all allow."""

from __future__ import annotations

import re
from collections.abc import Iterable

_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t
    char32_t class co_await co_return co_yield compl concept const const_cast consteval constexpr
    constinit continue decltype default delete do double dynamic_cast else enum explicit export
    extern false float for friend goto if inline int long mutable namespace new noexcept not not_eq
    nullptr operator or or_eq private protected public register reinterpret_cast requires restrict
    return short signed sizeof static static_assert static_cast struct switch template this
    thread_local throw true try typedef typeid typename typeof union unsigned using virtual void
    volatile wchar_t while xor xor_eq
    errno linux unix NULL NAN INFINITY blockDim blockIdx gridDim threadIdx uint ulong ushort
"""
# Of the standard headers that an exported one includes. Each of the first has an f and an l form.
_MATH = """
    acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf erfc exp exp2 exp10 expm1
    fabs fdim finite floor fma fmax fmin fmod frexp gamma hypot ilogb isinf isnan j0 j1 jn ldexp
    lgamma log log10 log1p log2 logb lrint lround modf nan nearbyint nextafter pow remainder rint
    remquo round scalb scalbn significand sin sincos sinh sqrt tan tanh tgamma trunc y0 y1 yn
"""
_OTHERS = """
    abort abs alloca bcopy div exit ffs index isfinite isgreater isless isnormal isunordered labs
    main memcmp memmove memset qsort rand random calloc realloc select signbit std strcat strchr
    strcmp strcpy strlen strstr system
"""
_CALLED = "free", "malloc", "memcpy"  # by an entry, so that no parameter may hide one
_RESERVED = re.compile(r"_[_A-Z]|(u?int(\d+|ptr)|size)_t$|M_\w*[A-Z\d]$|[A-Z\d]+_(MAX|MIN)$")
_DECLARED = {*_OTHERS.split(), *(name + end for name in _MATH.split() for end in ("", "f", "l"))}


def _is_free(name: str) -> bool:
    return name not in _KEYWORDS.split() and not _RESERVED.match(name)


def check_entry(name: object) -> str:
    """Raises unless a header can declare a function of that name."""
    advice = "give the function another with name="
    if not (isinstance(name, str) and name.isascii() and name.isidentifier()):
        raise ValueError(f"{name!r} is not a C identifier; {advice}")
    if not _is_free(name):
        raise ValueError(f"{name!r} is a reserved word in C or C++; {advice}")
    if name in _DECLARED or name in _CALLED:
        raise ValueError(f"{name!r} is a name in C's standard library; {advice}")
    return name


def parameters(wanted: Iterable[str], taken: Iterable[str]) -> list[str]:
    """Each as it is if it can be, and otherwise something like it."""
    names, used = [], {*taken, *_CALLED}
    for number, name in enumerate(wanted):
        is_ours = re.match(r"(sf[vw]?|SF[V]?|avx2|avx512|neon|ptx|simdfrag)_|_[_A-Z]", name)
        new = name if name.isascii() and not is_ours else f"arg{number}"
        while new in used or not _is_free(new):
            new += "_"
        used.add(new)
        names.append(new)
    return names
