tilewright_unit_test(Analysis
  SOURCES
    AffineTest.cpp
    AliasingTest.cpp
    Interpreter.cpp
    StridesTest.cpp
    RandomKernel.cpp
  LINKS TilewrightAnalysis)
# Brute force needs an optimised build.
target_compile_options(AnalysisTests PRIVATE -O1)
