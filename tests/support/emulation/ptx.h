/* The PTX instructions that the CUDA primitives use. A pair has lane 0 in its low half. */
#include <stdint.h>

#define PTX_ARITHMETIC(T) \
    uint32_t ptx_add_##T(uint32_t a, uint32_t b); \
    uint32_t ptx_sub_##T(uint32_t a, uint32_t b); \
    uint32_t ptx_mul_##T(uint32_t a, uint32_t b); \
    uint32_t ptx_fma_##T(uint32_t a, uint32_t b, uint32_t c);

PTX_ARITHMETIC(f16x2)
float ptx_f32_from_f16(uint16_t a);
uint16_t ptx_f16_from_f32(float a);
char *ptx_shared_memory(void);

/* A kernel that uses an instruction which its architecture lacks does not compile. */
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 610
int ptx_dp4a_s32(uint32_t a, uint32_t b, int c);
int ptx_dp4a_u32(uint32_t a, uint32_t b, int c);
#endif
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 800
uint32_t ptx_min_f16x2(uint32_t a, uint32_t b);
uint32_t ptx_max_f16x2(uint32_t a, uint32_t b);
PTX_ARITHMETIC(bf16x2)
#endif
