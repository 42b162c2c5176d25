// Divides each row of a bf16 matrix by its root mean square, and weights the columns; one block to
// a row. A thread loads 16 bytes at a time, so the columns must be a multiple of 8. The sum is in f32.
module attributes {gpu.container_module} {
  gpu.module @kernels {
    gpu.func @rms_norm(%in: memref<?x?xbf16>, %weights: memref<?xbf16>, %out: memref<?x?xbf16>) kernel
        attributes {known_block_size = array<i32: 256, 1, 1>} {
      %c1 = arith.constant 1 : index
      %c8 = arith.constant 8 : index
      %c2048 = arith.constant 2048 : index
      %row = gpu.block_id x
      %tid = gpu.thread_id x
      %first = arith.muli %tid, %c8 : index
      %columns = memref.dim %in, %c1 : memref<?x?xbf16>

      %zeros = arith.constant dense<0.0> : vector<8xf32>
      %own = scf.for %j = %first to %columns step %c2048 iter_args(%q = %zeros) -> (vector<8xf32>) {
        %narrow = vector.load %in[%row, %j] {alignment = 16} : memref<?x?xbf16>, vector<8xbf16>
        %x = arith.extf %narrow : vector<8xbf16> to vector<8xf32>
        %next = vector.fma %x, %x, %q : vector<8xf32>
        scf.yield %next : vector<8xf32>
      }
      %own_squares = vector.reduction <add>, %own : vector<8xf32> into f32
      %squares = gpu.all_reduce add %own_squares uniform {} : (f32) -> f32

      %count = arith.index_cast %columns : index to i32
      %n = arith.sitofp %count : i32 to f32
      %mean_square = arith.divf %squares, %n : f32
      %epsilon = arith.constant 1.0e-5 : f32
      %padded = arith.addf %mean_square, %epsilon : f32
      %scale = math.rsqrt %padded : f32
      %scales = vector.broadcast %scale : f32 to vector<8xf32>
      scf.for %j = %first to %columns step %c2048 {
        %narrow = vector.load %in[%row, %j] {alignment = 16} : memref<?x?xbf16>, vector<8xbf16>
        %narrow_w = vector.load %weights[%j] {alignment = 16} : memref<?xbf16>, vector<8xbf16>
        %x = arith.extf %narrow : vector<8xbf16> to vector<8xf32>
        %w = arith.extf %narrow_w : vector<8xbf16> to vector<8xf32>
        %unit = arith.mulf %x, %scales : vector<8xf32>
        %y = arith.mulf %unit, %w : vector<8xf32>
        %narrow_y = arith.truncf %y : vector<8xf32> to vector<8xbf16>
        vector.store %narrow_y, %out[%row, %j] {alignment = 16} : memref<?x?xbf16>, vector<8xbf16>
      }
      gpu.return
    }
  }

  memref.global "private" @rows : memref<1x8xbf16> = dense<[[1.0, -1.0, 1.0, 5.0, 1.0, 1.0, 1.0, 1.0]]> {alignment = 16}
  memref.global "private" @weights : memref<8xbf16> = dense<[1.0, 1.0, 4.0, 1.0, 1.0, 1.0, 1.0, 0.0]> {alignment = 16}

  func.func @main() {
    %c1 = arith.constant 1 : index
    %c256 = arith.constant 256 : index
    %rows = memref.get_global @rows : memref<1x8xbf16>
    %weights = memref.get_global @weights : memref<8xbf16>
    %result = memref.alloc() {alignment = 16} : memref<1x8xbf16>
    %in = memref.cast %rows : memref<1x8xbf16> to memref<?x?xbf16>
    %w = memref.cast %weights : memref<8xbf16> to memref<?xbf16>
    %out = memref.cast %result : memref<1x8xbf16> to memref<?x?xbf16>
    %given = memref.cast %rows : memref<1x8xbf16> to memref<*xbf16>
    %given_w = memref.cast %weights : memref<8xbf16> to memref<*xbf16>
    %shown = memref.cast %result : memref<1x8xbf16> to memref<*xbf16>
    gpu.host_register %given : memref<*xbf16>
    gpu.host_register %given_w : memref<*xbf16>
    gpu.host_register %shown : memref<*xbf16>
    gpu.launch_func @kernels::@rms_norm blocks in (%c1, %c1, %c1) threads in (%c256, %c1, %c1)
        args(%in : memref<?x?xbf16>, %w : memref<?xbf16>, %out : memref<?x?xbf16>)
    call @printMemrefBF16(%shown) : (memref<*xbf16>) -> ()
    return
  }

  func.func private @printMemrefBF16(memref<*xbf16>) attributes {llvm.emit_c_interface}
}
