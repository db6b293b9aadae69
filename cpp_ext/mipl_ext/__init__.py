"""C++ and CUDA kernels for ragged bags. Only `mipl_ext.ops` imports torch."""
