// Whichever way a kernel's choices go, each pointer lands in a tensor that is among its roots.

#include "tilewright/Analysis/Memory/Aliasing.h"
#include "Interpreter.h"
#include "RandomKernel.h"

#include <gtest/gtest.h>

using namespace mlir;

namespace tilewright::testing {
namespace {

constexpr unsigned kTensors = 3;
constexpr unsigned kChoices = 3;
/// Tensor `n` lies around the address `(n + 1) << kTensorBits`.
constexpr unsigned kTensorBits = 20;

Value addPointer(RandomKernel &kernel, ArrayRef<Value> pointers) {
  ImplicitLocOpBuilder &builder = kernel.builder;
  Value a = pointers[kernel.below(pointers.size())];
  Value b = pointers[kernel.below(pointers.size())];
  Value choice = kernel.function().getArgument(kTensors + kernel.below(kChoices));
  Type wide = builder.getI64Type();
  auto addressOf = [&](Value pointer) {
    return tile::CastPointerOp::create(builder, wide, pointer);
  };
  switch (kernel.below(8)) {
  case 0:
    return tile::CastPointerOp::create(builder, a.getType(), addressOf(a));
  case 1:
    return tile::AddPointerOp::create(builder, a,
                                      arith::SubIOp::create(builder, addressOf(b), addressOf(a)));
  case 2:
    return tile::AddPointerOp::create(
        builder, a, arith::AndIOp::create(builder, addressOf(b), kernel.constant(wide, 15)));
  case 3:
  case 4: {
    auto swap = [](OpBuilder &inner, Location location, Value, ValueRange carried) {
      scf::YieldOp::create(inner, location, ValueRange{carried[1], carried[0]});
    };
    return scf::ForOp::create(builder, kernel.constant(wide, 0),
                              arith::ExtUIOp::create(builder, wide, choice),
                              kernel.constant(wide, 1), ValueRange{a, b}, swap)
        .getResult(0);
  }
  case 5:
    return tile::AddPointerOp::create(builder, a, kernel.constant(wide, kernel.below(9)));
  default:
    return arith::SelectOp::create(builder, choice, a, b);
  }
}

TEST(Aliasing, RootsHoldEveryTensorThatAPointerReaches) {
  unsigned precise = 0;
  for (unsigned seed = 0; seed < 500; ++seed) {
    RandomKernel kernel(seed, [](Builder &builder) {
      SmallVector<Type> types(kTensors,
                              tile::PointerType::get(builder.getContext(), builder.getI8Type()));
      types.append(kChoices, builder.getI1Type());
      return types;
    });
    auto pointers =
        llvm::to_vector_of<Value>(kernel.function().getArguments().take_front(kTensors));
    while (pointers.size() < 10)
      pointers.push_back(addPointer(kernel, pointers));
    AliasAnalysis aliases(kernel.function());
    for (int64_t choices = 0; choices < 1 << kChoices; ++choices) {
      Interpreter run(kernel.function(), {1 << kTensorBits, 2 << kTensorBits, 3 << kTensorBits,
                                          choices, choices >> 1, choices >> 2});
      for (Value pointer : pointers) {
        Roots roots = aliases.rootsOf(pointer);
        ASSERT_TRUE(roots.unknown || roots.arguments.test((run.scalar(pointer) >> kTensorBits) - 1))
            << kernel.text();
      }
    }
    Roots last = aliases.rootsOf(pointers.back());
    precise += !last.unknown && last.arguments.count() < kTensors;
  }
  EXPECT_GT(precise, 100U);
}

} // namespace
} // namespace tilewright::testing
