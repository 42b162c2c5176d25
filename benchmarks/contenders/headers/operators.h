// The workloads' combiners. The maximum and minimum of floats skip NaN.
#pragma once
#include "platform.h"

template <class T> DEVICE T larger(T a, T b) { return a < b ? b : a; }
template <class T> DEVICE T smaller(T a, T b) { return b < a ? b : a; }
#define EXTREMES(T, maximum, minimum)                 \
  DEVICE T larger(T a, T b) { return maximum(a, b); } \
  DEVICE T smaller(T a, T b) { return minimum(a, b); }
EXTREMES(f32, fmaxf, fminf)
EXTREMES(f64, fmax, fmin)
#ifdef __HIP__
EXTREMES(f16, __builtin_fmaxf16, __builtin_fminf16)
EXTREMES(bf16, __builtin_fmaxf, __builtin_fminf)
#else
EXTREMES(f16, __hmax, __hmin)
EXTREMES(bf16, __hmax, __hmin)
EXTREMES(__half2, __hmax2, __hmin2)
EXTREMES(__nv_bfloat162, __hmax2, __hmin2)
#endif

#define ELEMENTWISE(Name, expression)                                                       \
  struct Name {                                                                             \
    template <class T> DEVICE T operator()(T a, T b) const { return expression; }           \
    template <class T, int N> DEVICE Pack<T, N> operator()(Pack<T, N> a, Pack<T, N> b) const { \
      UNROLL for (int i = 0; i < N; ++i) a.v[i] = (*this)(a.v[i], b.v[i]);                  \
      return a;                                                                             \
    }                                                                                       \
  }
ELEMENTWISE(Add, a + b);
ELEMENTWISE(Mul, a * b);
ELEMENTWISE(And, a & b);
ELEMENTWISE(Or, a | b);
ELEMENTWISE(Xor, a ^ b);
ELEMENTWISE(Max, larger(a, b));
ELEMENTWISE(Min, smaller(a, b));

// Skips NaN, and prefers the lower index among equals.
template <class Op> struct Arg {
  DEVICE Indexed operator()(Indexed a, Indexed b) const {
    float best = Op{}(a.value, b.value);
    bool a_is = a.value == best, b_is = b.value == best;
    bool take_a = (a_is & !b_is) | ((a_is | !b_is) & (a.index < b.index));
    return {best, take_a ? a.index : b.index};
  }
};

// These three match the bodies in mlir_source.py, operation for operation.
struct Welford {
  DEVICE Pack<float, 3> operator()(Pack<float, 3> a, Pack<float, 3> b) const {
    float n = a.v[2] + b.v[2];
    float delta = b.v[0] - a.v[0];
    float step = delta * (b.v[2] / n);
    return {{a.v[0] + step, fmaf(delta * a.v[2], step, a.v[1] + b.v[1]), n}};
  }
};
struct Softmax {
  DEVICE Pack<float, 2> operator()(Pack<float, 2> a, Pack<float, 2> b) const {
    float m = fmaxf(a.v[0], b.v[0]);
    return {{m, fmaf(b.v[1], expf(b.v[0] - m), a.v[1] * expf(a.v[0] - m))}};
  }
};
struct Recurrence {
  DEVICE Pack<float, 2> operator()(Pack<float, 2> lower, Pack<float, 2> upper) const {
    return {{lower.v[0] * upper.v[0], fmaf(upper.v[0], lower.v[1], upper.v[1])}};
  }
};
