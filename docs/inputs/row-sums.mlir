// The sum of each row of a matrix, with no word of GPUs.
func.func @row_sums(%matrix: memref<64x256xf32>, %sums: memref<64xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %rows = arith.constant 64 : index
  %columns = arith.constant 256 : index
  %zero = arith.constant 0.0 : f32
  scf.parallel (%row) = (%c0) to (%rows) step (%c1) {
    %sum = scf.parallel (%column) = (%c0) to (%columns) step (%c1) init (%zero) -> f32 {
      %x = memref.load %matrix[%row, %column] : memref<64x256xf32>
      scf.reduce(%x : f32) {
      ^bb0(%a: f32, %b: f32):
        %c = arith.addf %a, %b : f32
        scf.reduce.return %c : f32
      }
    }
    memref.store %sum, %sums[%row] : memref<64xf32>
  }
  return
}
