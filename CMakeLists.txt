cmake_minimum_required(VERSION 3.22)

list(APPEND CMAKE_MODULE_PATH ${CMAKE_CURRENT_SOURCE_DIR}/cmake)
include(Toolchain)
project(tilewright LANGUAGES C CXX)

option(TILEWRIGHT_BUILD_TESTS "Build the unit tests and tilewright-opt" ON)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

include(StaticMLIR)
include(Libraries)
include(PythonPackage)
include(Libdevice)

add_subdirectory(lib)
add_subdirectory(python/bindings)

if(TILEWRIGHT_BUILD_TESTS)
  add_subdirectory(tools/tilewright-opt)
  add_subdirectory(test/lit)
  add_subdirectory(test/unit)
endif()
