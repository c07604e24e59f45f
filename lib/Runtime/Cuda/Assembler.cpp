#include "Assembler.h"

#include "DriverApi.h"
#include "tilewright/Runtime/Cuda/CudaDevice.h"

#include <array>
#include <dlfcn.h>
#include <memory>

namespace tilewright::runtime {

using cuda::Handle;

namespace {

/// Each function gives zero if it succeeds.
struct Api {
  /// The pair of functions by which the compiler hands out one of its products.
  struct Product {
    int (*getSize)(Handle, size_t *);
    int (*get)(Handle, char *);

    std::string readFrom(Handle compiler) const {
      size_t size = 0;
      getSize(compiler, &size);
      // A log's size may leave out the null that ends it.
      std::string bytes(size + 1, '\0');
      bool isRead = size > 0 && get(compiler, bytes.data()) == 0;
      bytes.resize(isRead ? size : 0);
      return bytes;
    }
  };

  int (*getVersion)(int *major, int *minor);
  int (*create)(Handle *, size_t, const char *ptx);
  int (*compile)(Handle, int, const char *const *options);
  int (*destroy)(Handle *);
  Product cubin;
  Product errorLog;
};

std::optional<Api> open() {
  void *library = dlopen("libnvidia-ptxjitcompiler.so.1", RTLD_NOW | RTLD_LOCAL);
  auto resolve = [&]<typename Pointer>(const char *symbol, Pointer &function) {
    function = reinterpret_cast<Pointer>(dlsym(library, symbol));
    return function != nullptr;
  };
  Api api = {};
  if (!library || !resolve("nvPTXCompilerGetVersion", api.getVersion) ||
      !resolve("nvPTXCompilerCreate", api.create) ||
      !resolve("nvPTXCompilerCompile", api.compile) ||
      !resolve("nvPTXCompilerDestroy", api.destroy) ||
      !resolve("nvPTXCompilerGetCompiledProgramSize", api.cubin.getSize) ||
      !resolve("nvPTXCompilerGetCompiledProgram", api.cubin.get) ||
      !resolve("nvPTXCompilerGetErrorLogSize", api.errorLog.getSize) ||
      !resolve("nvPTXCompilerGetErrorLog", api.errorLog.get))
    return std::nullopt;

  // The library of another driver may come first on the path, which is common under WSL.
  int major = 0;
  int minor = 0;
  if (api.getVersion(&major, &minor) == 0 && major * 1000 + minor * 10 == cuda::driver().version)
    return api;
  dlclose(library);
  return std::nullopt;
}

} // namespace

std::optional<std::string> assembleWithDriver(const std::string &ptx, const std::string &gpuName) {
  static const std::optional<Api> api = open();
  Handle compiler = nullptr;
  if (!api || api->create(&compiler, ptx.size(), ptx.c_str()) != 0)
    return std::nullopt;
  std::unique_ptr<Handle, int (*)(Handle *)> owner(&compiler, api->destroy);

  std::string target = "--gpu-name=" + gpuName;
  std::array options = {target.c_str(), "--generate-line-info"};
  int failure = api->compile(compiler, options.size(), options.data());
  std::string cubin = failure ? "" : api->cubin.readFrom(compiler);
  if (!cubin.empty())
    return cubin;
  std::string log = api->errorLog.readFrom(compiler);
  log.erase(log.find_last_not_of(std::string_view("\n\0", 2)) + 1);
  throw AssemblerError(log.empty() ? "the assembler gave error " + std::to_string(failure) : log);
}

} // namespace tilewright::runtime
