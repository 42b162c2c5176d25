// Stream compaction: moves the positive numbers of each row to its front, in order, and counts
// them; one block to a row. A number's place is the count of those kept before it.
module attributes {gpu.container_module} {
  gpu.module @kernels {
    gpu.func @compact(%in: memref<?x?xf32>, %out: memref<?x?xf32>, %counts: memref<?xi32>) kernel
        attributes {known_block_size = array<i32: 256, 1, 1>} {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c256 = arith.constant 256 : index
      %row = gpu.block_id x
      %tid = gpu.thread_id x
      %columns = memref.dim %in, %c1 : memref<?x?xf32>

      %zero = arith.constant 0.0 : f32
      %none = arith.constant 0 : i32
      %count = scf.for %tile = %c0 to %columns step %c256 iter_args(%before = %none) -> (i32) {
        %j = arith.addi %tile, %tid : index
        %inside = arith.cmpi ult, %j, %columns : index
        %x = scf.if %inside -> (f32) {
          %loaded = memref.load %in[%row, %j] : memref<?x?xf32>
          scf.yield %loaded : f32
        } else {
          scf.yield %zero : f32
        }
        %keep = arith.cmpf ogt, %x, %zero : f32
        %flag = arith.extui %keep : i1 to i32

        // These two have the same operand, so they share their work.
        %place = collective.scan workgroup add %flag exclusive(%before) uniform : i32
        %kept = gpu.all_reduce add %flag uniform {} : (i32) -> i32

        scf.if %keep {
          %column = arith.index_cast %place : i32 to index
          memref.store %x, %out[%row, %column] : memref<?x?xf32>
        }
        %after = arith.addi %before, %kept : i32
        scf.yield %after : i32
      }

      %first = arith.cmpi eq, %tid, %c0 : index
      scf.if %first {
        memref.store %count, %counts[%row] : memref<?xi32>
      }
      gpu.return
    }
  }

  memref.global "private" @rows : memref<2x4xf32> = dense<[[-1.0, 2.0, 0.0, 4.0], [5.0, -6.0, 7.0, 8.0]]>
  memref.global "private" @result : memref<2x4xf32> = dense<0.0>

  func.func @main() {
    %c1 = arith.constant 1 : index
    %c2 = arith.constant 2 : index
    %c256 = arith.constant 256 : index
    %rows = memref.get_global @rows : memref<2x4xf32>
    %result = memref.get_global @result : memref<2x4xf32>
    %lengths = memref.alloc() : memref<2xi32>
    %in = memref.cast %rows : memref<2x4xf32> to memref<?x?xf32>
    %out = memref.cast %result : memref<2x4xf32> to memref<?x?xf32>
    %counts = memref.cast %lengths : memref<2xi32> to memref<?xi32>
    %given = memref.cast %rows : memref<2x4xf32> to memref<*xf32>
    %shown = memref.cast %result : memref<2x4xf32> to memref<*xf32>
    %counted = memref.cast %lengths : memref<2xi32> to memref<*xi32>
    gpu.host_register %given : memref<*xf32>
    gpu.host_register %shown : memref<*xf32>
    gpu.host_register %counted : memref<*xi32>
    gpu.launch_func @kernels::@compact blocks in (%c2, %c1, %c1) threads in (%c256, %c1, %c1)
        args(%in : memref<?x?xf32>, %out : memref<?x?xf32>, %counts : memref<?xi32>)
    call @printMemrefF32(%shown) : (memref<*xf32>) -> ()
    call @printMemrefI32(%counted) : (memref<*xi32>) -> ()
    return
  }

  func.func private @printMemrefF32(memref<*xf32>)
  func.func private @printMemrefI32(memref<*xi32>)
}
