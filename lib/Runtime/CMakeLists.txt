tilewright_library(Runtime
  SOURCES Arguments.cpp DiskCache.cpp Kernel.cpp SimulatedDevice.cpp
    Cuda/Assembler.cpp Cuda/Context.cpp Cuda/CudaDevice.cpp Cuda/CudaFunction.cpp
    Cuda/DriverApi.cpp Cuda/Workspaces.cpp
  LINKS TilewrightSupport TilewrightSimulator ${CMAKE_DL_LIBS})
