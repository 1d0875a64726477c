/* What the x86 targets share: the intrinsics, and F16C for single lanes. */
#ifndef SIMDFRAG_X86_H
#define SIMDFRAG_X86_H

#if defined(__clang__)
#include <immintrin.h>
#else
/* GCC's immintrin.h takes several times longer to parse than a kernel takes to compile. */
#include <smmintrin.h>
#define _IMMINTRIN_H_INCLUDED
#include <avxintrin.h>
#include <avx2intrin.h>
#include <f16cintrin.h>
#include <fmaintrin.h>
#ifdef __AVX512F__
#include <avx512fintrin.h>
#endif
#undef _IMMINTRIN_H_INCLUDED
#endif

#define SF_NEAREST (_MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC)
#define SF_TOWARD_ZERO (_MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC)
#define sf_f32_from_f16(a) _cvtsh_ss(a)
#define sf_f16_from_f32(a) ((sf_u16)_cvtss_sh(a, _MM_FROUND_TO_NEAREST_INT))

#endif
