// The block reductions that people write by hand. Includes the platform's library too.
#pragma once
#ifdef __HIP__
#include "rocprim.h"
#else
#include "cub.h"
#endif

// Applies `move` to each 32-bit word of x.
template <class T, class Move> DEVICE T by_words(T x, Move move) {
  constexpr int N = (sizeof(T) + 3) / 4;
  if constexpr (sizeof(T) == 8 && std::is_arithmetic_v<T>) {
    i64 both = bit_cast<i64>(x);
    unsigned low = move(int(both));
    return bit_cast<T>(i64(move(int(both >> 32))) << 32 | low);
  }
  int words[N];
  __builtin_memcpy(words, &x, sizeof(T));
  UNROLL for (int i = 0; i < N; ++i) words[i] = move(words[i]);
  return bit_cast<T>(words);
}

// Combines N values, upper half into lower half, so that neighbours can share a packed instruction.
template <int N, class T, class Op> DEVICE T tree(T *v, Op op) {
  if constexpr (N == 1) {
    return v[0];
  } else {
#ifndef __HIP__
    if constexpr (sizeof(T) == 2 && N % 4 == 0) {
      using Pair = std::conditional_t<same<T, f16>, __half2, __nv_bfloat162>;
      Pair pairs[N / 2];
      UNROLL for (int i = 0; i < N / 2; ++i) pairs[i] = Pair(v[2 * i], v[2 * i + 1]);
      Pair last = tree<N / 2>(pairs, op);
      return op(last.x, last.y);
    }
#endif
    UNROLL for (int i = 0; i < N / 2; ++i) v[i] = op(v[i], v[i + (N + 1) / 2]);
    return tree<(N + 1) / 2>(v, op);
  }
}

template <class T, class Op> DEVICE T butterfly(T x, Op op) {
#if __CUDA_ARCH__ >= 800
  if constexpr (same<T, int>) {
    if constexpr (same<Op, Add>) return __reduce_add_sync(~0u, x);
    if constexpr (same<Op, Max>) return __reduce_max_sync(~0u, x);
    if constexpr (same<Op, Min>) return __reduce_min_sync(~0u, x);
    if constexpr (same<Op, And>) return __reduce_and_sync(~0u, x);
    if constexpr (same<Op, Or>) return __reduce_or_sync(~0u, x);
    if constexpr (same<Op, Xor>) return __reduce_xor_sync(~0u, x);
  }
#endif
  UNROLL for (int mask = LANES / 2; mask; mask /= 2)
    x = op(x, by_words(x, [=](int word) { return shuffle_xor(word, mask); }));
  return x;
}

// One barrier, after which every thread that needs the result reads every subgroup's.
COLLECTIVE read_all(T x, Op op) {
#ifdef __HIP__
  x = rocprim_default<Use<U::block, true, true, -1>>(x, op);  // By DPP.
#else
  x = butterfly(x, op);
#endif
  if constexpr (U::subgroup) return x;
  __shared__ Pack<T, U::block / LANES> partials;
  partials.v[thread() / LANES] = x;
  __syncthreads();
  if (!U::all && thread() != 0) return x;
  auto copy = partials;
  return tree<U::block / LANES>(copy.v, op);
}

// The identity of an operator on the type of its second argument.
template <class Op, class T> DEVICE T identity(Op, T) {
  if constexpr (!same<Op, Max> && !same<Op, Min>) return T(same<Op, And> ? -1 : same<Op, Mul>);
  else if constexpr (!std::is_integral_v<T>) return T(NAN);
  else return T((1ull << (8 * sizeof(T) - 1)) - same<Op, Min>);
}
template <class Op, class T, int N> DEVICE Pack<T, N> identity(Op op, Pack<T, N> x) {
  UNROLL for (int i = 0; i < N; ++i) x.v[i] = identity(op, x.v[i]);
  return x;
}
template <class Op> DEVICE Indexed identity(Arg<Op>, Indexed) { return {NAN, 0x7fffffff}; }

// The scheme that llama.cpp uses: two butterflies in every subgroup, with a barrier between them.
COLLECTIVE llama_cpp(T x, Op op) {
  x = butterfly(x, op);
  if constexpr (U::subgroup || U::block == LANES) return x;
  __shared__ T partials[LANES];
  unsigned lane = thread() % LANES, subgroups = (U::block ? U::block : block_size()) / LANES;
  if (lane == 0) partials[thread() / LANES] = x;
  __syncthreads();
  T neutral = identity(op, x);
  return butterfly(lane < subgroups ? partials[lane] : neutral, op);
}

// The hardware's own `and` and `or` of flags.
#ifdef __HIP__
// What HIP's __syncthreads_or and __syncthreads_and call.
extern "C" __device__ int __ockl_wgred_or_i32(int), __ockl_wgred_and_i32(int);
COLLECTIVE vote(T x, Op) {
  if constexpr (U::subgroup) return same<Op, Or> ? __any(x) : __all(x);
  return same<Op, Or> ? __ockl_wgred_or_i32(x) : __ockl_wgred_and_i32(x);
}
#else
COLLECTIVE vote(T x, Op) {
  if constexpr (U::subgroup) return same<Op, Or> ? __any_sync(~0u, x) : __all_sync(~0u, x);
  return (same<Op, Or> ? __syncthreads_or(x) : __syncthreads_and(x)) != 0;
}
#endif
