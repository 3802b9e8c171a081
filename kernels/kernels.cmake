# The kernels: one set of compiler flags for each CPU path.
