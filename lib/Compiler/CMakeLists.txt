tilewright_compiler_library(Compiler
  SOURCES
    Compiler.cpp
    Contracts.cpp
    Pipeline.cpp
    Recovery.cpp
    Source.cpp
  LINKS TilewrightTransforms TilewrightLowering TilewrightTarget MLIRParser)
