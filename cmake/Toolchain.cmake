# Picks the tools and flags that the project is tested with. Include it before `project()`.
# Each choice gives way to a `-D` on the command line.

# A prefix that holds MLIR may hold the compiler and the other libraries too.
list(APPEND CMAKE_PREFIX_PATH $ENV{MLIR_ROOT})

# g++ works too, but takes twice as long with MLIR's headers.
find_program(TILEWRIGHT_CLANG clang-22)
find_program(TILEWRIGHT_CLANGXX clang++-22)
find_program(TILEWRIGHT_LLD NAMES ld.lld-22 ld.lld NAMES_PER_DIR)
if(TILEWRIGHT_CLANG AND TILEWRIGHT_CLANGXX AND NOT DEFINED CMAKE_CXX_COMPILER)
  set(CMAKE_C_COMPILER ${TILEWRIGHT_CLANG})
  set(CMAKE_CXX_COMPILER ${TILEWRIGHT_CLANGXX})
  if(TILEWRIGHT_LLD)
    foreach(kind EXE MODULE SHARED)
      set(CMAKE_${kind}_LINKER_FLAGS_INIT "-fuse-ld=lld --ld-path=${TILEWRIGHT_LLD}")
    endforeach()
  endif()
endif()

find_program(TILEWRIGHT_CCACHE ccache)
if(TILEWRIGHT_CCACHE AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
  # Without these settings, ccache passes over every file that uses a precompiled header.
  set(CMAKE_CXX_COMPILER_LAUNCHER env
    CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime
    ${TILEWRIGHT_CCACHE})
endif()

# The wheel is built as the tests are, assertions included.
set(CMAKE_BUILD_TYPE Release CACHE STRING "Release, Debug or RelWithDebInfo")
set(CMAKE_CXX_FLAGS_RELEASE -O2 CACHE STRING "Flags of the C++ compiler in a Release build")
