find_package(GTest REQUIRED)

# tilewright_unit_test(<name> SOURCES ... LINKS ...) builds unit/<name>Tests.
function(tilewright_unit_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LINKS" ${ARGN})
  add_executable(${name}Tests ${ARG_SOURCES})
  target_link_libraries(${name}Tests PRIVATE ${ARG_LINKS} GTest::gtest_main)
  target_compile_options(${name}Tests PRIVATE -O0)
  set_target_properties(${name}Tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/unit)
endfunction()

add_subdirectory(Analysis)
add_subdirectory(Compiler)
add_subdirectory(Layout)
add_subdirectory(Runtime)
add_subdirectory(Simulator)
add_subdirectory(Support)
