// RUN: xdsl-opt %s -p 'lower-gpu-all-reduce{chip=sm_90}' | filecheck %s

// Only thread 0 uses the sum. So there is no broadcast, and its code moves into the branch of the
// subgroup that finishes.

// CHECK-LABEL: @mean
// CHECK:       memref.store %x
// CHECK:       gpu.barrier
// CHECK-NOT:   gpu.barrier
// CHECK:       scf.if
// CHECK:       nvvm.shfl.sync
// CHECK:       %mean = arith.divf
// CHECK-NEXT:  scf.if %first {
// CHECK-NEXT:  memref.store %mean
// CHECK:       } else {
// CHECK-NOT:   gpu.barrier
gpu.module @kernels {
  gpu.func @mean(%x: f32, %out: memref<f32>) kernel
      attributes {known_block_size = array<i32: 256, 1, 1>} {
    %sum = gpu.all_reduce add %x {} : (f32) -> f32
    %count = arith.constant 256.0 : f32
    %mean = arith.divf %sum, %count : f32
    %thread = gpu.thread_id x
    %c0 = arith.constant 0 : index
    %first = arith.cmpi eq, %thread, %c0 : index
    scf.if %first {
      memref.store %mean, %out[] : memref<f32>
    }
    gpu.return
  }
}
