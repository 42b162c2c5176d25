"""The `llvm` dialect, as front ends write it and as MLIR's conversions leave it."""
