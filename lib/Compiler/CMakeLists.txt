tilewright_compiler_library(Compiler
  SOURCES
    Compiler.cpp
    Contracts.cpp
    Gradient.cpp
    Pipeline.cpp
    Recovery.cpp
    Source.cpp
  LINKS TilewrightTransforms TilewrightLowering TilewrightTarget MLIRParser)
