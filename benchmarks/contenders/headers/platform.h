// What differs between CUDA and HIP, and the types that the workloads use.
#pragma once
#include <type_traits>
#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")

#ifdef __HIP__
#include <hip/hip_runtime.h>
constexpr int LANES = 64;
using f16 = _Float16;
using bf16 = __bf16;
// The body of __syncthreads since HIP 6. Debian's older one calls a function that is gone.
DEVICE void block_barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}
#define __syncthreads block_barrier
DEVICE unsigned thread() { return __builtin_amdgcn_workitem_id_x(); }
DEVICE unsigned block_size() { return __builtin_amdgcn_workgroup_size_x(); }
DEVICE int shuffle_xor(int x, int mask) { return __shfl_xor(x, mask, LANES); }
#else
#include <cuda_bf16.h>
#include <cuda_fp16.h>
constexpr int LANES = 32;
using f16 = __half;
using bf16 = __nv_bfloat16;
DEVICE unsigned thread() { return threadIdx.x; }
DEVICE unsigned block_size() { return blockDim.x; }
DEVICE int shuffle_xor(int x, int mask) { return __shfl_xor_sync(~0u, x, mask); }
#endif
using f32 = float;
using f64 = double;
using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;

constexpr __host__ __device__ int gcd(int a, int b) { return b ? gcd(b, a % b) : a; }
template <class T, int N> struct alignas(gcd(16, sizeof(T) * N)) Pack { T v[N]; };
struct alignas(8) Indexed { float value; int index; };
template <class A, class B> constexpr bool same = std::is_same<A, B>::value;

template <class To, class From> DEVICE To bit_cast(const From &x) {
  To y;
  __builtin_memcpy(&y, &x, sizeof(To));
  return y;
}

// x ^ (last & zero): x itself, but not before `last` is known.
template <class T> DEVICE T after(T x, T last, int zero) {
  constexpr int N = (sizeof(T) + 3) / 4;
  int words[N] = {}, others[N] = {};
  __builtin_memcpy(words, &x, sizeof(T));
  __builtin_memcpy(others, &last, sizeof(T));
  UNROLL for (int i = 0; i < N; ++i) words[i] ^= others[i] & zero;
  return bit_cast<T>(words);
}

// How a collective is used. A BLOCK of 0 is unknown. ALL threads need the result, or only the
// first. SITE gives each call its own shared memory.
template <int BLOCK, bool ALL, bool SUBGROUP, int SITE> struct Use {
  static constexpr int block = BLOCK;
  static constexpr bool all = ALL, subgroup = SUBGROUP;
};
// Every peer has this signature, with a Use for U.
#define COLLECTIVE template <class U, class T, class Op> DEVICE T

// A library's storage, aligned for wide loads, and the cell through which its result is shared.
template <class Storage, class T> struct alignas(16) Scratch { Storage storage; T total; };

// Gives every thread what thread 0 holds, if they need it.
template <class U, class T> DEVICE T share(T x, T &total) {
  if constexpr (!U::all) return x;
  if (thread() == 0) total = x;
  __syncthreads();
  return total;
}
