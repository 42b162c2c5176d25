// A wrong lowering of scan.mlir: the last row mask should be 12, for both upper rows.
gpu.module @kernels [#rocdl.target<chip = "gfx942">] {
  gpu.func @prefix(%in: memref<64xi32>, %out: memref<64xi32>) kernel
      attributes {known_block_size = array<i32: 64, 1, 1>} {
    %t = gpu.thread_id x
    %x = memref.load %in[%t] : memref<64xi32>
    %zero = arith.constant 0 : i32
    %a = amdgpu.dpp %zero %x row_shr(1 : i32) : i32
    %of2 = arith.addi %a, %x : i32
    %b = amdgpu.dpp %zero %of2 row_shr(2 : i32) : i32
    %of4 = arith.addi %b, %of2 : i32
    %c = amdgpu.dpp %zero %of4 row_shr(4 : i32) : i32
    %of8 = arith.addi %c, %of4 : i32
    %d = amdgpu.dpp %zero %of8 row_shr(8 : i32) : i32
    %of16 = arith.addi %d, %of8 : i32
    %e = amdgpu.dpp %zero %of16 row_bcast_15 {row_mask = 10 : i32} : i32
    %of32 = arith.addi %e, %of16 : i32
    %f = amdgpu.dpp %zero %of32 row_bcast_31 {row_mask = 8 : i32} : i32
    %sum = arith.addi %f, %of32 : i32
    memref.store %sum, %out[%t] : memref<64xi32>
    gpu.return
  }
}
