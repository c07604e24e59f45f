"""A differential fuzzer: random kernels, run by the compiler and by NumPy.

generator   a seed -> a `Case`: a kernel's source and how to launch it
twin        runs that source as plain Python on NumPy, and gives the memory to expect
launching   runs it with tilewright
execute     compares the two
invariance  compares it with itself in other grids and at other addresses
gradients   compares its derived gradient with the twin's finite differences
coverage    tells which transformations it went through
sandbox     does so in a child process, which may crash or hang
shrink      cuts a failing case down
campaign    all of these, for many seeds at once
"""
