"""What numba lacks, written as LLVM instructions. Kernels are plain loops over these."""
