// CUB's block and warp algorithms.
#pragma once
#include "operators.h"

#include <cuda/functional>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/warp/warp_reduce.cuh>
#include <cub/warp/warp_reduce_batched.cuh>
#include <cub/warp/warp_scan.cuh>
#define LIBRARY_VERSION CUB_VERSION

// CUB has faster paths for the operators that it recognises. Its maximum does not skip NaN.
template <class T, class Op> DEVICE auto recognised(Op op) {
  if constexpr (std::is_class_v<T> && sizeof(T) > 2) return op;
  else if constexpr (same<Op, Add>) return cuda::std::plus<>{};
  else if constexpr (same<Op, Mul>) return cuda::std::multiplies<>{};
  else if constexpr (!std::is_integral_v<T>) return op;
  else if constexpr (same<Op, Max>) return cuda::maximum<>{};
  else if constexpr (same<Op, Min>) return cuda::minimum<>{};
  else if constexpr (same<Op, And>) return cuda::std::bit_and<>{};
  else if constexpr (same<Op, Or>) return cuda::std::bit_or<>{};
  else return cuda::std::bit_xor<>{};
}
template <class U, cub::BlockReduceAlgorithm A, class T, class Op>
DEVICE T library_reduce(T x, Op op) {
  if constexpr (U::subgroup) {
    __shared__ typename cub::WarpReduce<T>::TempStorage storage;
    x = cub::WarpReduce<T>(storage).Reduce(x, recognised<T>(op));
    return cub::ShuffleIndex<LANES>(x, 0, ~0u);
  } else {
    using Block = cub::BlockReduce<T, U::block ? U::block : 1024, A>;
    __shared__ Scratch<typename Block::TempStorage, T> scratch;
    if constexpr (U::block) x = Block(scratch.storage).Reduce(x, recognised<T>(op));
    else x = Block(scratch.storage).Reduce(x, recognised<T>(op), block_size());
    return share<U>(x, scratch.total);
  }
}
template <class U, cub::BlockScanAlgorithm A, class T, class Op> DEVICE T library_scan(T x, Op op) {
  using Scan = std::conditional_t<U::subgroup, cub::WarpScan<T>, cub::BlockScan<T, U::block, A>>;
  __shared__ typename Scan::TempStorage storage;
  Scan(storage).InclusiveScan(x, x, recognised<T>(op));
  return x;
}
COLLECTIVE cub_default(T x, Op op) { return library_reduce<U, cub::BLOCK_REDUCE_WARP_REDUCTIONS>(x, op); }
COLLECTIVE cub_raking(T x, Op op) { return library_reduce<U, cub::BLOCK_REDUCE_RAKING>(x, op); }
COLLECTIVE cub_raking_commutative(T x, Op op) {
  return library_reduce<U, cub::BLOCK_REDUCE_RAKING_COMMUTATIVE_ONLY>(x, op);
}
COLLECTIVE cub_batched(T x, Op op) {
  using E = std::decay_t<decltype(x.v[0])>;
  constexpr int N = sizeof(T) / sizeof(E);
  using Warp = cub::WarpReduceBatched<E, N>;
  __shared__ typename Warp::TempStorage storage;
  E own = Warp(storage).Reduce(x.v, recognised<E>(op));
  UNROLL for (int i = 0; i < N; ++i) x.v[i] = __shfl_sync(~0u, own, i);
  return x;
}
// BlockScan's default is the raking algorithm. WarpScan has only one.
COLLECTIVE scan_cub_default(T x, Op op) { return library_scan<U, cub::BLOCK_SCAN_RAKING>(x, op); }
COLLECTIVE scan_cub_raking_memoize(T x, Op op) { return library_scan<U, cub::BLOCK_SCAN_RAKING_MEMOIZE>(x, op); }
COLLECTIVE scan_cub_warp_scans(T x, Op op) { return library_scan<U, cub::BLOCK_SCAN_WARP_SCANS>(x, op); }
