// Blends two ramps with the exported kernel and with the template, and compares the bits.
#include <simdfrag/array.hpp>

#include <cstdint>
#include <cstdio>

#include "blend.h"

using simdfrag::half;
using Half8 = simdfrag::Array<half, 8>;

int main() {
    constexpr int n = 1000;
    uint16_t x[n], y[n], exported[n], by_template[n];
    for (int i = 0; i < n; i++) {
        x[i] = half(i / 7.0).bits;
        y[i] = half(100 - i / 3.0).bits;
    }

    blend(n, x, y, exported);

    for (int i = 0; i < n; i += Half8::size()) {
        const Half8 a = Half8::load(x + i), b = Half8::load(y + i);
        mac(b - a, 0.3, a).store(by_template + i);
    }

    int equal = 0;
    for (int i = 0; i < n; i++) equal += exported[i] == by_template[i];
    std::printf("%d of %d are equal; the last is %g\n", equal, n, float(half::from_bits(exported[n - 1])));
    return equal != n;
}
