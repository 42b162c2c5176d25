// rocPRIM's block and warp algorithms.
#pragma once
#include "operators.h"

#include <rocprim/block/block_reduce.hpp>
#include <rocprim/block/block_scan.hpp>
#include <rocprim/warp/warp_reduce.hpp>
#include <rocprim/warp/warp_scan.hpp>
#include <rocprim/rocprim_version.hpp>
#define LIBRARY_VERSION ROCPRIM_VERSION

template <class U, rocprim::block_reduce_algorithm A, class T, class Op>
DEVICE T library_reduce(T x, Op op) {
  if constexpr (U::subgroup) {
    using Warp = rocprim::warp_reduce<T, LANES, true>;
    __shared__ typename Warp::storage_type storage;
    Warp().reduce(x, x, storage, op);
    return x;
  } else {
    using Block = rocprim::block_reduce<T, U::block ? U::block : 1024, A>;
    __shared__ Scratch<typename Block::storage_type, T> scratch;
    if constexpr (U::block) Block().reduce(x, x, scratch.storage, op);
    else Block().reduce(x, x, block_size(), scratch.storage, op);
    return share<U>(x, scratch.total);
  }
}
template <class U, rocprim::block_scan_algorithm A, class T, class Op>
DEVICE T library_scan(T x, Op op) {
  using Scan = std::conditional_t<U::subgroup, rocprim::warp_scan<T, LANES>,
                                  rocprim::block_scan<T, U::block, A>>;
  __shared__ typename Scan::storage_type storage;
  Scan().inclusive_scan(x, x, storage, op);
  return x;
}
using Reduce = rocprim::block_reduce_algorithm;
using Scan = rocprim::block_scan_algorithm;
COLLECTIVE rocprim_default(T x, Op op) { return library_reduce<U, Reduce::default_algorithm>(x, op); }
COLLECTIVE rocprim_raking(T x, Op op) { return library_reduce<U, Reduce::raking_reduce>(x, op); }
COLLECTIVE rocprim_raking_commutative(T x, Op op) {
  return library_reduce<U, Reduce::raking_reduce_commutative_only>(x, op);
}
COLLECTIVE scan_rocprim_default(T x, Op op) { return library_scan<U, Scan::default_algorithm>(x, op); }
COLLECTIVE scan_rocprim_raking(T x, Op op) { return library_scan<U, Scan::reduce_then_scan>(x, op); }
