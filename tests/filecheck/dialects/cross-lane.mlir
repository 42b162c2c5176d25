// RUN: xdsl-opt %s | filecheck %s

// The vendors' cross-lane ops. dpp.mlir has amdgpu.dpp.

func.func @amdgpu(%f: f32, %v: vector<4xi8>) {
  // CHECK: %0 = amdgpu.swizzle_bitmode %f 31 0 16 : f32
  %0 = amdgpu.swizzle_bitmode %f 31 0 16 : f32
  // CHECK: %1 = amdgpu.permlane_swap %v 16 : vector<4xi8>
  %1 = amdgpu.permlane_swap %v 16 : vector<4xi8>
  // CHECK: %2 = amdgpu.permlane_swap %f 32 {fetch_inactive = true} : f32
  %2 = amdgpu.permlane_swap %f 32 {fetch_inactive = true} : f32
  // CHECK: amdgpu.lds_barrier
  amdgpu.lds_barrier
  func.return
}

func.func @rocdl(%old: i32, %x: i32, %f: f32, %p: i1, %lane: i32) {
  // CHECK: %0 = rocdl.update.dpp %old, %x with 360, 10, 15, true : i32
  %0 = rocdl.update.dpp %old, %x with 360, 10, 15, true : i32
  // CHECK: %1 = rocdl.permlanex16 %f, %f, %old, %x, false, true : f32, i32
  %1 = rocdl.permlanex16 %f, %f, %old, %x, false, true : f32, i32
  // CHECK: %2 = rocdl.readlane %f, %lane : (f32, i32) -> f32
  %2 = rocdl.readlane %f, %lane : (f32, i32) -> f32
  // CHECK: %3 = rocdl.readfirstlane %f : f32
  %3 = rocdl.readfirstlane %f : f32
  // CHECK: %4 = rocdl.ballot %p : i64
  %4 = rocdl.ballot %p : i64
  // CHECK: %5 = rocdl.ds_swizzle %x, %lane : (i32, i32) -> i32
  %5 = rocdl.ds_swizzle %x, %lane : (i32, i32) -> i32
  // CHECK: %6 = rocdl.ds_bpermute %lane, %x : (i32, i32) -> i32
  %6 = rocdl.ds_bpermute %lane, %x : (i32, i32) -> i32
  // CHECK: %7 = rocdl.permlane16.swap %old, %x, true, false : (i32, i32) -> !llvm.struct<(i32, i32)>
  %7 = rocdl.permlane16.swap %old, %x, true, false : (i32, i32) -> !llvm.struct<(i32, i32)>
  // CHECK: %8 = rocdl.permlane32.swap %old, %x, false, true : (i32, i32) -> !llvm.struct<(i32, i32)>
  %8 = rocdl.permlane32.swap %old, %x, false, true : (i32, i32) -> <(i32, i32)>
  // CHECK: %9 = llvm.extractvalue %8[1] : !llvm.struct<(i32, i32)>
  %9 = llvm.extractvalue %8[1] : !llvm.struct<(i32, i32)>
  // CHECK: %10 = rocdl.mbcnt.lo %x, %old : (i32, i32) -> i32
  %10 = rocdl.mbcnt.lo %x, %old : (i32, i32) -> i32
  // CHECK: %11 = rocdl.mbcnt.hi %x, %10 : (i32, i32) -> i32
  %11 = rocdl.mbcnt.hi %x, %10 : (i32, i32) -> i32
  // CHECK: %12 = llvm.mlir.poison : f32
  %12 = llvm.mlir.poison : f32
  // CHECK: %13 = llvm.call_intrinsic "llvm.amdgcn.permlane64"(%x) : (i32) -> i32
  %13 = llvm.call_intrinsic "llvm.amdgcn.permlane64"(%x) : (i32) -> i32
  func.return
}

func.func @nvvm(%mask: i32, %x: i32, %f: f32, %p: i1, %lane: i32) {
  // CHECK: %0 = nvvm.shfl.sync bfly %mask, %f, %lane, %x : f32 -> f32
  %0 = nvvm.shfl.sync bfly %mask, %f, %lane, %x : f32 -> f32
  // CHECK: %1 = nvvm.shfl.sync idx %mask, %x, %lane, %x {return_value_and_is_valid} : i32 -> !llvm.struct<(i32, i1)>
  %1 = nvvm.shfl.sync idx %mask, %x, %lane, %x {return_value_and_is_valid} : i32 -> !llvm.struct<(i32, i1)>
  // CHECK: %2 = nvvm.redux.sync umin %x, %mask : i32 -> i32
  %2 = nvvm.redux.sync umin %x, %mask : i32 -> i32
  // CHECK: %3 = nvvm.redux.sync fmax %f, %mask {nan = true} : f32 -> f32
  %3 = nvvm.redux.sync fmax %f, %mask {nan = true} : f32 -> f32
  // CHECK: %4 = nvvm.vote.sync ballot %mask, %p -> i32
  %4 = nvvm.vote.sync ballot %mask, %p -> i32
  // CHECK: %5 = nvvm.vote.sync any %mask, %p -> i1
  %5 = nvvm.vote.sync any %mask, %p -> i1
  // CHECK: nvvm.barrier{{$}}
  nvvm.barrier
  // CHECK: %6 = nvvm.barrier #nvvm.reduction<popc> %x -> i32
  %6 = "nvvm.barrier"(%x) <{operandSegmentSizes = array<i32: 0, 0, 1>, reductionOp = #nvvm.reduction<popc>}> : (i32) -> i32
  // CHECK: %7 = nvvm.barrier #nvvm.reduction<or> %x -> i32
  %7 = nvvm.barrier #nvvm.reduction<or> %x -> i32
  // CHECK: nvvm.barrier id = %x number_of_threads = %mask
  nvvm.barrier id = %x number_of_threads = %mask
  func.return
}
