#include "tilewright/Analysis/Index/Neighbours.h"

#include "tilewright/Analysis/Flow.h"
#include "tilewright/Analysis/Memory/Aliasing.h"
#include "tilewright/Dialect/Blocks.h"

using namespace mlir;

namespace tilewright {

Neighbours::Neighbours(func::FuncOp kernel, const std::vector<bool> &ones) {
  for (BlockArgument argument : kernel.getArguments())
    if (argument.getArgNumber() >= ones.size() || ones[argument.getArgNumber()])
      small.insert(argument);

  SmallVector<Value> values;
  kernel.getBody().walk<WalkOrder::PreOrder>([&](Operation *op) {
    for (Region &region : op->getRegions())
      llvm::append_range(values, region.getArguments());
    llvm::append_range(values, op->getResults());
  });
  llvm::erase_if(values, [](Value value) {
    return !isa<IntegerType, tile::PointerType>(tile::elementTypeOf(value));
  });
  // What a loop carries is known only after its body.
  for (bool changed = true; std::exchange(changed, false);)
    for (Value value : values) {
      changed |= mayBeSmall(value) && small.insert(value).second;
      Info info = tile::isBlock(value) ? derive(value) : Info();
      changed |= std::exchange(known[value], info) != info;
    }
}

bool Neighbours::mayBeSmall(Value value) const {
  if (std::optional<int64_t> constant = tile::integerOf(value))
    return -int64_t{kVectorBytes} <= *constant && *constant <= kVectorBytes;
  Operation *op = value.getDefiningOp();
  if (op && GlobalAccess::of(op))
    return false;
  SmallVector<Value> inputs = inputsOf(value);
  auto isSmall = [&](Value input) { return small.contains(input); };
  bool choosesOne = !op || op->getNumRegions() != 0 || isa<arith::SelectOp>(op);
  return llvm::any_of(inputs, isSmall) && (choosesOne || llvm::all_of(inputs, isSmall));
}

Neighbours::Info Neighbours::derive(Value block) const {
  auto allBits = uint32_t(tile::elementsOf(block) - 1);
  Operation *op = block.getDefiningOp();
  if (isa_and_nonnull<tile::RangeOp>(op))
    return {allBits, allBits != 0};
  if (op && GlobalAccess::of(op))
    return {};
  if (auto promise = dyn_cast_or_null<tile::PromiseOp>(op)) {
    Info source = known.lookup(promise.getSource());
    return {promise.getKind() == tile::Promise::Contiguous ? allBits : source.bits, source.counts};
  }
  if (std::optional<LinearMap> map = op ? tile::sourceIndexMap(op) : std::nullopt) {
    Info source = known.lookup(op->getOperand(0));
    Info info = {0, source.counts};
    for (unsigned bit = 0; bit < map->bits(); ++bit)
      info.bits |= uint32_t(((*map)[bit] & source.bits) != 0) << bit;
    return info;
  }
  if (auto product = dyn_cast_or_null<arith::MulIOp>(op))
    return {(small.contains(product.getRhs()) ? bitsIn(product.getLhs()) : 0) |
            (small.contains(product.getLhs()) ? bitsIn(product.getRhs()) : 0)};

  Info info;
  for (Value input : llvm::filter_to_vector(inputsOf(block), tile::isBlock)) {
    info.bits |= llvm::equal(tile::shapeOf(input), tile::shapeOf(block)) ? bitsIn(input) : allBits;
    info.counts |= counts(input);
  }
  info.counts &= isa_and_nonnull<arith::AddIOp, arith::SubIOp, arith::RemSIOp, arith::RemUIOp,
                                 arith::ExtSIOp, arith::ExtUIOp, arith::TruncIOp>(op);
  return info;
}

} // namespace tilewright
