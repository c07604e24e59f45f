tilewright_compiler_library(Target
  SOURCES
    AssemblerFaults.cpp
    Emit.cpp
    Libdevice.cpp
    LongLoops.cpp
    Machine.cpp
    Optimize.cpp
  LINKS TilewrightSupport LLVMBitReader LLVMLinker LLVMPasses LLVMNVPTXCodeGen LLVMNVPTXDesc
    LLVMNVPTXInfo)
