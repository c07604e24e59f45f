#include "tilewright/Compiler/Recovery.h"

#include <gtest/gtest.h>

#include <csignal>
#include <optional>

namespace tilewright {
namespace {

std::string errorOf(llvm::function_ref<void()> work) {
  try {
    runRecoverably(work);
  } catch (const CompileError &error) {
    return error.what();
  }
  return "";
}

TEST(Recovery, ASignalBecomesAnErrorEveryTime) {
  for (int number : {SIGSEGV, SIGABRT, SIGSEGV}) {
    std::string error = errorOf([&] { std::ignore = raise(number); });
    EXPECT_NE(error.find(strsignal(number)), std::string::npos) << error;
    EXPECT_NE(error.find("report it"), std::string::npos) << error;
  }
}

TEST(Recovery, AStrayExceptionAsksForAReport) {
  std::string error = errorOf([] { throw std::bad_optional_access(); });
  EXPECT_TRUE(error.starts_with("internal error")) << error;
}

TEST(Recovery, TheUsersErrorsPassUnchanged) {
  EXPECT_EQ(errorOf([] { throw CompileError("too large", {}); }), "too large");
  EXPECT_THROW(runRecoverably([] { throw ResourceError("shared memory", 2, 1); }), ResourceError);
}

TEST(Recovery, TheProcessKeepsItsOwnHandlers) {
  auto own = +[](int) {};
  auto before = std::signal(SIGSEGV, own);
  runRecoverably([] {});
  EXPECT_EQ(std::signal(SIGSEGV, before), own);
}

} // namespace
} // namespace tilewright
