find_package(Threads REQUIRED)

tilewright_unit_test(Simulator
  SOURCES
    Checks/GlobalMemoryTest.cpp
    Checks/SynchronizationTest.cpp
    Harness.cpp
    Instructions/InstructionTest.cpp
    Machine/ControlTest.cpp
    Parser/ParserTest.cpp
  LINKS TilewrightSimulator Threads::Threads
)
target_include_directories(SimulatorTests PRIVATE .)

option(TILEWRIGHT_FUZZ_SIMULATOR "Instrument the simulator and build SimulatorFuzzer (Clang)" OFF)
if(TILEWRIGHT_FUZZ_SIMULATOR)
  target_compile_options(TilewrightSimulator PUBLIC
    -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS)
  target_link_options(TilewrightSimulator PUBLIC -fsanitize=address,undefined)
  add_executable(SimulatorFuzzer Fuzzer.cpp)
  target_link_libraries(SimulatorFuzzer PRIVATE TilewrightSimulator)
  target_link_options(SimulatorFuzzer PRIVATE -fsanitize=fuzzer)
endif()
