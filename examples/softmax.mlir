// Softmax of each row of a matrix, one block to a row.
// One pass finds both the maximum and the sum of exp(x - maximum): when the maximum rises, the
// sum so far is scaled down to match.
module attributes {gpu.container_module} {
  gpu.module @kernels {
    gpu.func @softmax(%in: memref<?x?xf32>, %out: memref<?x?xf32>) kernel
        attributes {known_block_size = array<i32: 256, 1, 1>} {
      %c1 = arith.constant 1 : index
      %c256 = arith.constant 256 : index
      %row = gpu.block_id x
      %tid = gpu.thread_id x
      %columns = memref.dim %in, %c1 : memref<?x?xf32>

      // The lowest finite number: -inf would make a NaN of `%m - %next_m`.
      %lowest = arith.constant 0xFF7FFFFF : f32
      %zero = arith.constant 0.0 : f32
      %own_max, %own_sum = scf.for %j = %tid to %columns step %c256
          iter_args(%m = %lowest, %s = %zero) -> (f32, f32) {
        %x = memref.load %in[%row, %j] : memref<?x?xf32>
        %next_m = arith.maxnumf %m, %x : f32
        %drop = arith.subf %m, %next_m : f32
        %scale = math.exp %drop : f32
        %scaled = arith.mulf %s, %scale : f32
        %shifted = arith.subf %x, %next_m : f32
        %e = math.exp %shifted : f32
        %next_s = arith.addf %scaled, %e : f32
        scf.yield %next_m, %next_s : f32, f32
      }

      %max, %sum = collective.reduce workgroup commutative %own_max, %own_sum uniform : f32, f32 {
      ^bb0(%m1: f32, %s1: f32, %m2: f32, %s2: f32):
        %m = arith.maxnumf %m1, %m2 : f32
        %drop1 = arith.subf %m1, %m : f32
        %drop2 = arith.subf %m2, %m : f32
        %scale1 = math.exp %drop1 : f32
        %scale2 = math.exp %drop2 : f32
        %scaled1 = arith.mulf %s1, %scale1 : f32
        %scaled2 = arith.mulf %s2, %scale2 : f32
        %s = arith.addf %scaled1, %scaled2 : f32
        gpu.yield %m, %s : f32, f32
      }

      scf.for %j = %tid to %columns step %c256 {
        %x = memref.load %in[%row, %j] : memref<?x?xf32>
        %shifted = arith.subf %x, %max : f32
        %e = math.exp %shifted : f32
        %y = arith.divf %e, %sum : f32
        memref.store %y, %out[%row, %j] : memref<?x?xf32>
      }
      gpu.return
    }
  }

  memref.global "private" @rows : memref<2x4xf32> = dense<[[1.0, 2.0, 3.0, 4.0], [9.0, 9.0, 9.0, 9.0]]>

  func.func @main() {
    %c1 = arith.constant 1 : index
    %c2 = arith.constant 2 : index
    %c256 = arith.constant 256 : index
    %rows = memref.get_global @rows : memref<2x4xf32>
    %result = memref.alloc() : memref<2x4xf32>
    %in = memref.cast %rows : memref<2x4xf32> to memref<?x?xf32>
    %out = memref.cast %result : memref<2x4xf32> to memref<?x?xf32>
    %given = memref.cast %rows : memref<2x4xf32> to memref<*xf32>
    %shown = memref.cast %result : memref<2x4xf32> to memref<*xf32>
    gpu.host_register %given : memref<*xf32>
    gpu.host_register %shown : memref<*xf32>
    gpu.launch_func @kernels::@softmax blocks in (%c2, %c1, %c1) threads in (%c256, %c1, %c1)
        args(%in : memref<?x?xf32>, %out : memref<?x?xf32>)
    call @printMemrefF32(%shown) : (memref<*xf32>) -> ()
    return
  }

  func.func private @printMemrefF32(memref<*xf32>)
}
