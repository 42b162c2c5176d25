// The column of each row's largest number, the first among equals; one block to a row.
// Each thread finds the best of its own columns, and `arg_reduce` the best of those. NaNs are skipped.
module attributes {gpu.container_module} {
  gpu.module @kernels {
    gpu.func @argmax(%in: memref<?x?xf32>, %out: memref<?xi32>) kernel
        attributes {known_block_size = array<i32: 256, 1, 1>} {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c256 = arith.constant 256 : index
      %row = gpu.block_id x
      %tid = gpu.thread_id x
      %columns = memref.dim %in, %c1 : memref<?x?xf32>

      %lowest = arith.constant 0xFF800000 : f32
      %none = arith.constant 0 : i32
      %own_value, %own_column = scf.for %j = %tid to %columns step %c256
          iter_args(%value = %lowest, %column = %none) -> (f32, i32) {
        %x = memref.load %in[%row, %j] : memref<?x?xf32>
        %here = arith.index_cast %j : index to i32
        %better = arith.cmpf ogt, %x, %value : f32
        %next_value = arith.select %better, %x, %value : f32
        %next_column = arith.select %better, %here, %column : i32
        scf.yield %next_value, %next_column : f32, i32
      }
      %best, %best_column = collective.arg_reduce workgroup maxnumf %own_value, %own_column uniform
          : f32, i32

      %first = arith.cmpi eq, %tid, %c0 : index
      scf.if %first {
        memref.store %best_column, %out[%row] : memref<?xi32>
      }
      gpu.return
    }
  }

  memref.global "private" @rows : memref<2x4xf32> = dense<[[1.0, 2.0, 7.0, 4.0], [0.0, 5.0, 3.0, 5.0]]>

  func.func @main() {
    %c1 = arith.constant 1 : index
    %c2 = arith.constant 2 : index
    %c256 = arith.constant 256 : index
    %rows = memref.get_global @rows : memref<2x4xf32>
    %result = memref.alloc() : memref<2xi32>
    %in = memref.cast %rows : memref<2x4xf32> to memref<?x?xf32>
    %out = memref.cast %result : memref<2xi32> to memref<?xi32>
    %given = memref.cast %rows : memref<2x4xf32> to memref<*xf32>
    %shown = memref.cast %result : memref<2xi32> to memref<*xi32>
    gpu.host_register %given : memref<*xf32>
    gpu.host_register %shown : memref<*xi32>
    gpu.launch_func @kernels::@argmax blocks in (%c2, %c1, %c1) threads in (%c256, %c1, %c1)
        args(%in : memref<?x?xf32>, %out : memref<?xi32>)
    call @printMemrefI32(%shown) : (memref<*xi32>) -> ()
    return
  }

  func.func private @printMemrefI32(memref<*xi32>)
}
