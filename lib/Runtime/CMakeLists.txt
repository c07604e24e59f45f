tilewright_library(Runtime
  SOURCES Arguments.cpp Assembler.cpp Context.cpp CudaDevice.cpp CudaFunction.cpp DiskCache.cpp
    DriverApi.cpp Kernel.cpp SimulatedDevice.cpp Workspaces.cpp
  LINKS TilewrightSupport TilewrightSimulator ${CMAKE_DL_LIBS})
