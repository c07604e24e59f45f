add_subdirectory(Support)

# The compiler. Each library may use only those above it.
add_subdirectory(Layout)
add_subdirectory(Dialect)
add_subdirectory(Analysis)
add_subdirectory(Planning)
add_subdirectory(Transforms)
add_subdirectory(Lowering)
add_subdirectory(Target)
add_subdirectory(Compiler)

# The runtime, which needs no MLIR.
add_subdirectory(Simulator)
add_subdirectory(Runtime)
