tilewright_library(Simulator
  SOURCES
    Dataflow.cpp
    Decoder.cpp
    Fault.cpp
    Instructions/AsyncCopies.cpp
    Instructions/Atomics.cpp
    Instructions/Barriers.cpp
    Instructions/BitOperations.cpp
    Instructions/BulkCopies.cpp
    Instructions/Comparisons.cpp
    Instructions/ControlFlow.cpp
    Instructions/Conversions.cpp
    Instructions/FloatArithmetic.cpp
    Instructions/IntegerArithmetic.cpp
    Instructions/LoadsAndStores.cpp
    Instructions/MemoryBarriers.cpp
    Instructions/Moves.cpp
    Instructions/WarpCollectives.cpp
    Instructions/WarpMma.cpp
    Instructions/WarpgroupMma.cpp
    Lanewise.cpp
    Lexer.cpp
    LocationParser.cpp
    Machine.cpp
    Memory.cpp
    Numbers.cpp
    OperandParser.cpp
    Ordering.cpp
    Parser.cpp
    Printf.cpp
    Races.cpp
    Scheduler.cpp
    Scopes.cpp
    Simulator.cpp
    TensorCore.cpp
    TensorMap.cpp
    Traffic.cpp
    VariableParser.cpp
    Warp.cpp
)
target_include_directories(TilewrightSimulator PRIVATE .)
# Results must not depend on whether the host fuses a multiply and an add. The other flags let the
# loops over lanes be vectorised.
target_compile_options(TilewrightSimulator PRIVATE
  -ffp-contract=off -fno-math-errno -fno-trapping-math)
target_precompile_headers(TilewrightSimulator PRIVATE Machine.h)
