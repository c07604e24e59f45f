#include "tilewright/Compiler/Recovery.h"

#include "llvm/Support/CrashRecoveryContext.h"

#include <cstring>
#include <mutex>

namespace tilewright {
namespace {

/// Signal handlers belong to the whole process, so LLVM's are in place only while a thread
/// compiles.
class CrashHandlers {
public:
  CrashHandlers() {
    std::scoped_lock lock(mutex);
    if (users++ == 0)
      llvm::CrashRecoveryContext::Enable();
  }
  ~CrashHandlers() {
    std::scoped_lock lock(mutex);
    if (--users == 0)
      llvm::CrashRecoveryContext::Disable();
  }
  CrashHandlers(const CrashHandlers &) = delete;
  CrashHandlers &operator=(const CrashHandlers &) = delete;

private:
  inline static std::mutex mutex;
  inline static unsigned users = 0;
};

std::exception_ptr exceptionOf(llvm::function_ref<void()> work) {
  try {
    work();
    return nullptr;
  } catch (const CompileError &) {
    return std::current_exception();
  } catch (const ResourceError &) {
    return std::current_exception();
  } catch (const std::bad_alloc &) {
    return std::current_exception();
  } catch (const std::exception &error) {
    return std::make_exception_ptr(internalError(error.what()));
  }
}

} // namespace

CompileError internalError(const std::string &what, std::vector<SourcePosition> calls) {
  return {"internal error: " + what +
              "\nThis is a fault of tilewright. Please report it, with the kernel and its launch.",
          std::move(calls)};
}

void runRecoverably(llvm::function_ref<void()> work) {
  // As in a shell, this plus the signal's number.
  constexpr int kSignalStatus = 128;
  CrashHandlers handlers;
  llvm::CrashRecoveryContext context;
  std::exception_ptr thrown;
  if (!context.RunSafely([&] { thrown = exceptionOf(work); }))
    throw internalError(std::string("the compiler crashed: ") +
                        strsignal(context.RetCode - kSignalStatus));
  if (thrown)
    std::rethrow_exception(thrown);
}

} // namespace tilewright
