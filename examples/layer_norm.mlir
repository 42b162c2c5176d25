// Gives each row of a matrix mean 0 and variance 1, one block to a row.
// Welford's method carries a count, a mean and the sum of squared distances from that mean. Unlike
// E[x^2] - E[x]^2, it does not cancel when the mean is large.
module attributes {gpu.container_module} {
  gpu.module @kernels {
    gpu.func @layer_norm(%in: memref<?x?xf32>, %out: memref<?x?xf32>) kernel
        attributes {known_block_size = array<i32: 256, 1, 1>} {
      %c1 = arith.constant 1 : index
      %c256 = arith.constant 256 : index
      %row = gpu.block_id x
      %tid = gpu.thread_id x
      %columns = memref.dim %in, %c1 : memref<?x?xf32>

      %zero = arith.constant 0.0 : f32
      %one = arith.constant 1.0 : f32
      %own:3 = scf.for %j = %tid to %columns step %c256
          iter_args(%n = %zero, %m = %zero, %q = %zero) -> (f32, f32, f32) {
        %x = memref.load %in[%row, %j] : memref<?x?xf32>
        %next_n = arith.addf %n, %one : f32
        %before = arith.subf %x, %m : f32
        %step = arith.divf %before, %next_n : f32
        %next_m = arith.addf %m, %step : f32
        %after = arith.subf %x, %next_m : f32
        %square = arith.mulf %before, %after : f32
        %next_q = arith.addf %q, %square : f32
        scf.yield %next_n, %next_m, %next_q : f32, f32, f32
      }

      // Swapping the two sides would round the mean differently, so this is not `commutative`.
      %count, %mean, %squares = collective.reduce workgroup %own#0, %own#1, %own#2 uniform
          : f32, f32, f32 {
      ^bb0(%n1: f32, %m1: f32, %q1: f32, %n2: f32, %m2: f32, %q2: f32):
        %n = arith.addf %n1, %n2 : f32
        %least = arith.constant 1.0 : f32
        %divisor = arith.maxnumf %n, %least : f32  // Both sides may be without a column.
        %weight = arith.divf %n2, %divisor : f32
        %delta = arith.subf %m2, %m1 : f32
        %step = arith.mulf %delta, %weight : f32
        %m = arith.addf %m1, %step : f32
        %moved = arith.mulf %step, %n1 : f32
        %between = arith.mulf %moved, %delta : f32
        %within = arith.addf %q1, %q2 : f32
        %q = arith.addf %within, %between : f32
        gpu.yield %n, %m, %q : f32, f32, f32
      }

      %variance = arith.divf %squares, %count : f32
      %epsilon = arith.constant 1.0e-5 : f32
      %padded = arith.addf %variance, %epsilon : f32
      %scale = math.rsqrt %padded : f32
      scf.for %j = %tid to %columns step %c256 {
        %x = memref.load %in[%row, %j] : memref<?x?xf32>
        %centred = arith.subf %x, %mean : f32
        %y = arith.mulf %centred, %scale : f32
        memref.store %y, %out[%row, %j] : memref<?x?xf32>
      }
      gpu.return
    }
  }

  memref.global "private" @rows : memref<2x4xf32> = dense<[[1.0, 2.0, 3.0, 4.0], [0.0, 0.0, 8.0, 8.0]]>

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
    gpu.launch_func @kernels::@layer_norm blocks in (%c2, %c1, %c1) threads in (%c256, %c1, %c1)
        args(%in : memref<?x?xf32>, %out : memref<?x?xf32>)
    call @printMemrefF32(%shown) : (memref<*xf32>) -> ()
    return
  }

  func.func private @printMemrefF32(memref<*xf32>)
}
