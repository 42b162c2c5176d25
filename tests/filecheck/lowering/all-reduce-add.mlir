// RUN: xdsl-opt %s -p lower-gpu-all-reduce | filecheck %s
// RUN: xdsl-opt %s -p 'lower-gpu-all-reduce{chip=sm_90 tune=latency}' \
// RUN:   | filecheck %s --check-prefix=NV
// RUN: xdsl-opt %s -p 'lower-gpu-all-reduce{chip="gfx942:xnack-"}' | filecheck %s --check-prefix=AMD
// RUN: xdsl-opt %s -p 'lower-gpu-all-reduce{to-subgroup=true subgroup-size=32}' \
// RUN:   | filecheck %s --check-prefix=SUB

gpu.module @sums {
  // Every thread stores. The first subgroup loads eight values a lane and reduces them, and hands
  // the result to the others behind a second barrier.

  // CHECK-LABEL: @known_size
  // CHECK-SAME:  workgroup(%{{\w+}} : memref<{{\d+}}xi8, #gpu.address_space<workgroup>>
  // CHECK-NOT:   gpu.shuffle
  // CHECK:       memref.store %x
  // CHECK-NEXT:  gpu.barrier
  // CHECK-NEXT:  scf.if
  // CHECK-COUNT-2: vector.load {{.*}} {alignment = 16 : i64} {{.*}} vector<4xf32>
  // CHECK:       gpu.shuffle xor
  // CHECK:       memref.store
  // CHECK:       gpu.barrier
  // CHECK-NOT:   gpu.shuffle
  // CHECK:       "test.op"(%total)

  // For latency, lanes combine first, and every subgroup finishes behind the one barrier.

  // NV-LABEL: @known_size
  // NV-NOT:   scf.if
  // NV:       nvvm.shfl.sync bfly
  // NV:       gpu.barrier
  // NV-NOT:   {{gpu.barrier|scf.if}}
  // NV:       gpu.return

  // AMD-LABEL: @known_size
  // AMD:       amdgpu.lds_barrier
  // AMD:       amdgpu.dpp {{.*}} quad_perm([1 : i32, 0 : i32, 3 : i32, 2 : i32]) {bound_ctrl = true}
  // AMD:       row_bcast_31
  // AMD:       amdgpu.lds_barrier
  // AMD-NOT:   {{barrier|bpermute|gpu.shuffle}}
  // AMD:       gpu.return

  // SUB-LABEL: @known_size
  // SUB:       gpu.subgroup_reduce add %x uniform : (f32) -> f32
  // SUB:       gpu.barrier
  // SUB-NOT:   gpu.shuffle
  // SUB:       gpu.return
  gpu.func @known_size(%x: f32) kernel attributes {known_block_size = array<i32: 256, 1, 1>} {
    %total = gpu.all_reduce add %x {} : (f32) -> f32
    "test.op"(%total) : (f32) -> ()
    gpu.return
  }

  // The first subgroup loops over the values, with no tests if their number is round.

  // CHECK-LABEL: @any_size
  // CHECK:       gpu.block_dim
  // CHECK:       memref.store %x
  // CHECK-NEXT:  gpu.barrier
  // CHECK-NEXT:  scf.if
  // CHECK-NEXT:  scf.if
  // CHECK-NOT:   arith.select
  // CHECK:       scf.while
  // CHECK:       } else {
  // CHECK:       arith.select
  // CHECK:       gpu.barrier
  // CHECK-NOT:   {{gpu.barrier|gpu.all_reduce}}
  gpu.func @any_size(%x: f32) kernel {
    %total = gpu.all_reduce add %x uniform {} : (f32) -> f32
    "test.op"(%total) : (f32) -> ()
    gpu.return
  }
}
