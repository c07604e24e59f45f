tilewright_python_module(_runtime
  SOURCES runtime/Call.cpp runtime/Classifier.cpp runtime/Decorators.cpp runtime/Devices.cpp
    runtime/Guards.cpp runtime/Key.cpp runtime/Launchable.cpp runtime/Launcher.cpp
    runtime/Module.cpp runtime/Simulation.cpp runtime/Tensors.cpp runtime/Watch.cpp
    runtime/XlaHandler.cpp
  LINKS TilewrightRuntime)
target_precompile_headers(_runtime PRIVATE <pybind11/pybind11.h> <pybind11/stl.h>)
# These assertions would take a twentieth of a launch's time outside the driver.
target_compile_definitions(_runtime PRIVATE PYBIND11_NO_ASSERT_GIL_HELD_INCREF_DECREF)

if(TARGET TilewrightCompiler)
  tilewright_python_module(_compiler SOURCES compiler/Module.cpp LINKS TilewrightCompiler)
  # The disk cache tells one build of the compiler from another by this hash of its contents.
  target_link_options(_compiler PRIVATE LINKER:--build-id)
endif()

# Each module has a C++ library of its own, so it must not share pybind11's state with any other.
foreach(module _runtime _compiler)
  if(TARGET ${module})
    target_compile_definitions(${module} PRIVATE PYBIND11_COMPILER_TYPE="tilewright${module}")
  endif()
endforeach()
