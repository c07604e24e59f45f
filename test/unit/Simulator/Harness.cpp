#include "Harness.h"

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

namespace tilewright::sim::test {

Kernel::Kernel(std::string body, unsigned threads, unsigned blocks) : body(std::move(body)) {
  std::iota(in.begin(), in.end(), 0);
  launch.entry = "kernel";
  launch.threads = threads;
  launch.blocks = {blocks, 1, 1};
  launch.sharedBytes = 32768;
}

Kernel &Kernel::without(std::string_view text, std::string_view replacement) {
  body.replace(body.find(text), text.size(), replacement);
  return *this;
}

std::string Kernel::ptx() const {
  // With no target, a kernel may use the instructions of every GPU.
  std::string text = R"(
    .address_size 64
    .file 1 "kernel.py"
    .extern .shared .align 1024 .b8 dynamic[];
  )" + preamble + R"(
    .visible .entry kernel(.param .u64 in, .param .u64 out, .param .align 64 .b8 map[128]) {
      .reg .pred %p<8>;
      .reg .b16 %h<8>;
      .reg .b32 %r<64>, %t, %block, %smem, %smemAt;
      .reg .b64 %d<8>, %in, %out, %inAt, %outAt, %map;
      ld.param.u64 %in, [in];
      ld.param.u64 %out, [out];
      mov.u64 %map, map;
      cvta.param.u64 %map, %map;
      mov.u32 %t, %tid.x;
      mov.u32 %block, %ctaid.x;
      mov.u32 %smem, dynamic;
      mad.lo.u32 %smemAt, %t, 4, %smem;
      mad.wide.u32 %inAt, %t, 4, %in;
      mad.wide.u32 %outAt, %t, 4, %out;
  )";
  std::istringstream lines(body);
  unsigned number = 0;
  for (std::string line; std::getline(lines, line);)
    if (!line.empty())
      text += ".loc 1 " + std::to_string(++number) + " 0\n" + line + "\n";
  return text + "ret;\n}\n";
}

Report Kernel::run() {
  auto inAddress = reinterpret_cast<uint64_t>(in.data());
  auto outAddress = reinterpret_cast<uint64_t>(out.data());
  std::array<void *, 3> parameters = {&inAddress, &outAddress, map.data()};
  Launch complete = launch;
  complete.parameters = parameters;
  complete.regions.push_back({"in", inAddress, sizeof in, inAddress, 4, true});
  complete.regions.push_back({"out", outAddress, sizeof out, outAddress, 4});
  std::string text = ptx();
  // The fuzzer starts from the tests' kernels.
  if (const char *seeds = std::getenv("FUZZER_SEEDS"))
    std::ofstream(std::filesystem::path(seeds) / std::to_string(std::hash<std::string>()(text)))
        << text;
  return Module::parse(text).run(complete);
}

Fault Kernel::fault() {
  try {
    run();
  } catch (const Fault &fault) {
    return fault;
  }
  throw std::logic_error("the kernel ran with no fault");
}

} // namespace tilewright::sim::test
