# The Python tests load this too, in place of the driver.
add_library(MockDriver SHARED Cuda/MockDriver.cpp)
target_include_directories(MockDriver PUBLIC ${PROJECT_SOURCE_DIR}/lib/Runtime/Cuda)
target_link_libraries(MockDriver PRIVATE TilewrightSimulator)
set_target_properties(MockDriver PROPERTIES OUTPUT_NAME cuda SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/unit/mock)
add_custom_command(TARGET MockDriver POST_BUILD COMMAND ${CMAKE_COMMAND} -E create_symlink
  libcuda.so.1 $<TARGET_FILE_DIR:MockDriver>/libnvidia-ptxjitcompiler.so.1)

tilewright_unit_test(Runtime
  SOURCES ArgumentsTest.cpp DiskCacheTest.cpp KernelTest.cpp
  LINKS TilewrightRuntime MockDriver)
# Unlike the newer run path, the older kind comes before a real driver in LD_LIBRARY_PATH.
target_link_options(RuntimeTests PRIVATE LINKER:--disable-new-dtags)

find_path(CUDA_HEADERS cuda.h HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include
  NO_DEFAULT_PATH)
if(CUDA_HEADERS)
  target_sources(RuntimeTests PRIVATE Cuda/DriverApiTest.cpp)
  target_include_directories(RuntimeTests SYSTEM PRIVATE ${CUDA_HEADERS})
endif()
