/* The most half2 FMAs that a card can do: independent chains that touch no memory. */
extern "C" __global__ void half2_peak(unsigned *out, unsigned factor, int rounds) {
    unsigned sums[CHAINS], all = 0;
    for (int i = 0; i < CHAINS; i++) sums[i] = threadIdx.x + i;
    for (int round = 0; round < rounds; round++)
#pragma unroll
        for (int i = 0; i < STEPS; i++)
            asm("fma.rn.f16x2 %0, %0, %1, %1;" : "+r"(sums[i % CHAINS]) : "r"(factor));
    for (int i = 0; i < CHAINS; i++) all ^= sums[i];
    out[blockIdx.x * blockDim.x + threadIdx.x] = all;
}
