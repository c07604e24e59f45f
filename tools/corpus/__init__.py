"""Shows what a change does to the code of the benchmarks' and the examples' kernels.

`write` compiles them all into a folder, and `compare` tells two such folders apart. A folder has
`TARGET/CASE/KERNEL.schedule` and `.ptx` for each kernel, or `TARGET/CASE/failed.schedule`.
"""
