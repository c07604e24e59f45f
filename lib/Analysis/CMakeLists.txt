tilewright_compiler_library(Analysis
  SOURCES
    Access.cpp
    Affine.cpp
    Aliasing.cpp
    Box.cpp
    Flow.cpp
    Formulas.cpp
    IndexChains.cpp
    Interface.cpp
    Magnitudes.cpp
    PatternRules.cpp
    Patterns.cpp
    Polynomial.cpp
    Scratch.cpp
    SharedUses.cpp
    Workload.cpp
  LINKS TilewrightDialect)
