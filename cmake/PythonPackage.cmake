# How native modules and data get into the Python package. A wheel takes them from `install()`;
# any other build writes them into python/tilewright, so that the checkout can be imported.

find_package(Python 3.8 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m pybind11 --cmakedir
  OUTPUT_VARIABLE pybind11Directory OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(pybind11 REQUIRED CONFIG HINTS ${pybind11Directory})

if(SKBUILD)
  set(TILEWRIGHT_PACKAGE_DIR ${PROJECT_BINARY_DIR}/package)
else()
  set(TILEWRIGHT_PACKAGE_DIR ${PROJECT_SOURCE_DIR}/python/tilewright)
endif()

add_library(TilewrightOlderGlibc OBJECT ${CMAKE_CURRENT_LIST_DIR}/OlderGlibc.c)
target_link_options(TilewrightOlderGlibc INTERFACE
  LINKER:--wrap=__libc_single_threaded,--wrap=mallinfo2,--wrap=arc4random)

# tilewright_python_module(<name> SOURCES ... LINKS ...) declares the module tilewright.<name>.
# It needs only the C library and exports only its entry point, so it loads beside any other copy
# of LLVM or libstdc++.
function(tilewright_python_module name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LINKS" ${ARGN})
  Python_add_library(${name} MODULE WITH_SOABI ${ARG_SOURCES})
  target_link_libraries(${name} PRIVATE pybind11::headers TilewrightOlderGlibc ${ARG_LINKS})
  set(exports ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/PythonModule.map)
  target_link_options(${name} PRIVATE -static-libstdc++ -static-libgcc
    LINKER:--version-script=${exports})
  set_target_properties(${name} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${TILEWRIGHT_PACKAGE_DIR} LINK_DEPENDS ${exports})
  install(TARGETS ${name} LIBRARY DESTINATION tilewright)
endfunction()
