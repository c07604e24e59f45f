tilewright_library(Simulator
  SOURCES
    Checks/Fault.cpp
    Checks/Journal.cpp
    Checks/Ordering.cpp
    Checks/Races.cpp
    Checks/Replays.cpp
    Checks/Suspects.cpp
    Checks/Traffic.cpp
    Checks/Views.cpp
    Checks/WorkMeter.cpp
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
    Instructions/Lanewise.cpp
    Instructions/LoadsAndStores.cpp
    Instructions/Marks.cpp
    Instructions/MemoryBarriers.cpp
    Instructions/Moves.cpp
    Instructions/Printf.cpp
    Instructions/TensorCore.cpp
    Instructions/TensorMap.cpp
    Instructions/WarpCollectives.cpp
    Instructions/WarpMma.cpp
    Instructions/WarpgroupMma.cpp
    Machine/Machine.cpp
    Machine/Memory.cpp
    Machine/Scheduler.cpp
    Machine/Warp.cpp
    Numbers.cpp
    Parser/Dataflow.cpp
    Parser/Decoder.cpp
    Parser/Isa.cpp
    Parser/Lexer.cpp
    Parser/LocationParser.cpp
    Parser/OperandParser.cpp
    Parser/Parser.cpp
    Parser/Scopes.cpp
    Parser/VariableParser.cpp
    Simulator.cpp
)
target_include_directories(TilewrightSimulator PRIVATE .)
# Results must not depend on whether the host fuses a multiply and an add. The other flags let the
# loops over lanes be vectorised.
target_compile_options(TilewrightSimulator PRIVATE
  -ffp-contract=off -fno-math-errno -fno-trapping-math)
target_precompile_headers(TilewrightSimulator PRIVATE Machine/Machine.h)
