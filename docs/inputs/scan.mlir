gpu.module @kernels [#rocdl.target<chip = "gfx942">] {
  gpu.func @prefix(%in: memref<64xi32>, %out: memref<64xi32>) kernel
      attributes {known_block_size = array<i32: 64, 1, 1>} {
    %t = gpu.thread_id x
    %x = memref.load %in[%t] : memref<64xi32>
    %sum = collective.scan subgroup add %x : i32
    memref.store %sum, %out[%t] : memref<64xi32>
    gpu.return
  }
}
