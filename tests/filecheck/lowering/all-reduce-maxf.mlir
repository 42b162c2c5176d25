// RUN: xdsl-opt %s -p 'lower-gpu-all-reduce{tune=latency}' | filecheck %s

// Each module's target picks the instructions.

// CHECK-LABEL:   @portable
// CHECK-NOT:     {{arith.maximumf|nvvm\.|rocdl\.|amdgpu\.}}
// CHECK:         arith.maxnumf
// CHECK-NOT:     {{arith.maximumf|nvvm\.|rocdl\.|amdgpu\.}}
// CHECK:         gpu.return
gpu.module @portable {
  gpu.func @peak(%x: f32) kernel {
    %peak = gpu.all_reduce maxnumf %x uniform {} : (f32) -> f32
    "test.op"(%peak) : (f32) -> ()
    gpu.return
  }
}

// An integer key that sorts as the floats do, with every NaN at the bottom, can use redux.

// CHECK-LABEL: @hopper
// CHECK:       arith.bitcast %x : f32 to i32
// CHECK:       nvvm.redux.sync max
// CHECK:       gpu.barrier
// CHECK-NOT:   arith.maxnumf
// CHECK:       %peak = arith.bitcast %{{\w+}} : i32 to f32
gpu.module @hopper [#nvvm.target<chip = "sm_90">] {
  gpu.func @peak(%x: f32) kernel attributes {known_block_size = array<i32: 256, 1, 1>} {
    %peak = gpu.all_reduce maxnumf %x {} : (f32) -> f32
    "test.op"(%peak) : (f32) -> ()
    gpu.return
  }
}

// CHECK-LABEL: @blackwell
// CHECK:       nvvm.redux.sync fmax %x, %{{\w+}} {nan = true} : f32
gpu.module @blackwell [#nvvm.target<chip = "sm_100a">] {
  gpu.func @peak(%x: f32) kernel attributes {known_block_size = array<i32: 256, 1, 1>} {
    %peak = gpu.all_reduce maximumf %x {} : (f32) -> f32
    "test.op"(%peak) : (f32) -> ()
    gpu.return
  }
}
