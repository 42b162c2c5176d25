// RUN: xdsl-opt %s -p 'lower-gpu-all-reduce{tune=latency}' | filecheck %s

module attributes {gpu.container_module} {

// A sum and a product of one value share a buffer and a barrier, though a store lies between.

// CHECK-LABEL: @independent
// CHECK:       gpu.launch {{.*}} workgroup(%{{\w+}} : memref<{{\d+}}xvector<16xi8>, #gpu.address_space<workgroup>>) {
// CHECK:       arith.addf
// CHECK:       arith.mulf
// CHECK:       gpu.barrier
// CHECK-NOT:   gpu.barrier
// CHECK:       memref.store %sum
// CHECK-NEXT:  memref.store %product
func.func @independent(%row: memref<128xf32>, %out: memref<2xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c128 = arith.constant 128 : index
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
             threads(%tx, %ty, %tz) in (%nx = %c128, %ny = %c1, %nz = %c1) {
    %x = memref.load %row[%tx] : memref<128xf32>
    %sum = gpu.all_reduce add %x {} : (f32) -> f32
    memref.store %sum, %out[%c0] : memref<2xf32>
    %product = gpu.all_reduce mul %x {} : (f32) -> f32
    memref.store %product, %out[%c1] : memref<2xf32>
    gpu.terminator
  }
  return
}

gpu.module @kernels {
  // A loop alternates between the halves of the buffer, so one barrier an iteration is free of races.

  // CHECK-LABEL: @in_a_loop
  // CHECK-SAME:  memref<{{\d+}}xi8, #gpu.address_space<workgroup>>
  // CHECK:       [[INDEX:%\w+]] = memref.alloca() : memref<i32, #gpu.address_space<private>>
  // CHECK:       affine.for
  // CHECK-NEXT:  [[HALF:%\w+]] = memref.load [[INDEX]][]
  // CHECK-NEXT:  [[NEXT:%\w+]] = arith.xori [[HALF]]
  // CHECK-NEXT:  memref.store [[NEXT]], [[INDEX]][]
  // CHECK:       gpu.barrier
  // CHECK-NOT:   gpu.barrier
  gpu.func @in_a_loop(%x: i32) kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    affine.for %trip = 0 to 10 {
      %sum = gpu.all_reduce add %x {} : (i32) -> i32
      "test.op"(%sum) : (i32) -> ()
    }
    gpu.return
  }

  // The size that its only launch gives becomes part of the kernel, since the code relies on it.

  // CHECK-LABEL: @launched
  // CHECK-SAME:  known_block_size = array<i32: 64, 2, 1>
  // CHECK-NOT:   {{scf.if|gpu.block_dim}}
  // CHECK:       gpu.return
  gpu.func @launched(%x: i32) kernel {
    %sum = gpu.all_reduce add %x {} : (i32) -> i32
    "test.op"(%sum) : (i32) -> ()
    gpu.return
  }
}

func.func @host(%x: i32) {
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c64 = arith.constant 64 : index
  gpu.launch_func @kernels::@launched blocks in (%c1, %c1, %c1) threads in (%c64, %c2, %c1)
    args(%x : i32)
  return
}

}
