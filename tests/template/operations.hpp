// Every operation of simdfrag::Array, for host and device. fragments.py names the rows.
#include <simdfrag/array.hpp>

#ifdef __CUDACC__
#define EVERYWHERE __host__ __device__
#else
#define EVERYWHERE
#endif

constexpr int OPERATIONS = 11;

template <class T, int N> struct Operands {
    simdfrag::Array<T, N> a, b, c;
};

template <class T, int N> struct Results {
    simdfrag::Array<T, N> rows[OPERATIONS];
};

// The result of each dot is given as a float.
template <class T, int N>
static EVERYWHERE void operate(const Operands<T, N> &in, Results<T, N> &out, float *dots) {
    static_assert(sizeof in.a == N * sizeof(T));
    const auto a = in.a, b = in.b, c = in.c;
    auto *row = out.rows;
    *row++ = a + b;
    *row++ = a - b;
    *row++ = a * b;
    *row++ = mac(a, b, c);
    *row++ = a * c + b; // a product with a second use would not be fused anyway
    *row++ = a - b * c;
    *row++ = -a;
    *row++ = b[0] - a;
    *row++ = a * 0.1;
    *row++ = mac(b[0], a, 3);
    *row = a;
    (*row -= b) *= c[0];
    dots[0] = float(dot(a, b, c[0]));
    dots[1] = dot(a, b, float(c[0]));
}
