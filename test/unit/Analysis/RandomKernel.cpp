#include "RandomKernel.h"

#include "Interpreter.h"

using namespace mlir;

namespace tilewright::testing {
namespace {

constexpr int64_t kSide = 4;

Location nowhere() {
  static MLIRContext context(MLIRContext::Threading::DISABLED);
  context.loadDialect<tile::TileDialect>();
  return UnknownLoc::get(&context);
}

} // namespace

RandomKernel::RandomKernel(unsigned seed, function_ref<SmallVector<Type>(Builder &)> argumentTypes)
    : builder(nowhere(), nowhere().getContext()), random(seed) {
  kernel = func::FuncOp::create(nowhere(), "kernel",
                                builder.getFunctionType(argumentTypes(builder), {}));
  builder.setInsertionPointToStart(kernel->addEntryBlock());
  builder.setInsertionPoint(func::ReturnOp::create(builder));
}

RandomKernel::RandomKernel(unsigned seed, unsigned width)
    : RandomKernel(
          seed, [&](Builder &types) { return SmallVector<Type>(2, types.getIntegerType(width)); }) {
  this->width = width;
  auto type = [&](ArrayRef<int64_t> shape) {
    return RankedTensorType::get(shape, builder.getI32Type());
  };
  for (const auto &shape : {std::array<int64_t, 2>{kSide, kSide}, {1, kSide}, {kSide, 1}}) {
    Value range = tile::RangeOp::create(builder, type({shape[0] * shape[1]}));
    Value shaped = tile::ReshapeOp::create(builder, type(shape), range);
    keep(resized(tile::BroadcastOp::create(builder, type({kSide, kSide}), shaped), width, true));
  }
  for (Value argument : kernel->getArguments()) {
    Value factor = constant(argument.getType(), 1 << 2 * below(3));
    keep(tile::SplatOp::create(builder, blocks[0].getType(),
                               below(2) ? argument
                                        : arith::MulIOp::create(builder, argument, factor)));
    keep(arith::AddIOp::create(builder, blocks.back(), blocks[below(3)]));
  }
}

std::string RandomKernel::text() {
  std::string printed;
  llvm::raw_string_ostream(printed) << *kernel;
  return printed;
}

Value RandomKernel::constant(Type type, int64_t number) {
  APInt bits = APInt(64, number).trunc(type.getIntOrFloatBitWidth());
  return arith::ConstantOp::create(builder, builder.getIntegerAttr(type, bits));
}

int64_t RandomKernel::awkwardNumber() {
  std::array<unsigned, 4> powers = {below(5), below(width), width - 1 - below(3), width - 1};
  uint64_t power = uint64_t{1} << powers[below(powers.size())];
  uint64_t near = (below(4) ? power : -power) + (below(2) ? 0 : uint64_t{below(33)} - 16);
  return llvm::SignExtend64(near, width);
}

Value RandomKernel::anyBlock() {
  return below(2) ? blocks[blocks.size() - 1 - below(2)] : blocks[below(blocks.size())];
}

Value RandomKernel::constantLike(Value block) {
  std::array<int64_t, 4> numbers = {1 << below(5), (1 << below(5)) - 1, below(widthOf(block) + 1),
                                    awkwardNumber()};
  return tile::SplatOp::create(builder, block.getType(),
                               constant(tile::elementTypeOf(block), numbers[below(4)]));
}

Value RandomKernel::blockLike(Value other) {
  return below(2) ? constantLike(other) : resized(anyBlock(), widthOf(other), true);
}

Value RandomKernel::resized(Value block, unsigned bits, bool isSigned) {
  Type type = tile::withElementType(block.getType(), builder.getIntegerType(bits));
  if (bits == widthOf(block))
    return block;
  if (bits < widthOf(block))
    return arith::TruncIOp::create(builder, type, block);
  return isSigned ? Value(arith::ExtSIOp::create(builder, type, block))
                  : arith::ExtUIOp::create(builder, type, block);
}

Value RandomKernel::addAffineOperation() {
  Value block = anyBlock();
  switch (below(6)) {
  case 0:
    return keep(arith::MulIOp::create(builder, block, constantLike(block)));
  case 1:
    return keep(resized(block, below(2) ? 2 * std::min(width, 32U) : width, true));
  case 2:
  case 3:
    return keep(arith::SubIOp::create(builder, blockLike(block), block));
  default:
    return keep(arith::AddIOp::create(builder, block, blockLike(block)));
  }
}

Value RandomKernel::addLoop() {
  Value initial = anyBlock();
  Type index = builder.getI32Type();
  auto body = [&](OpBuilder &inner, Location, Value, ValueRange carried) {
    OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPointToStart(inner.getBlock());
    size_t outerBlocks = blocks.size();
    size_t outerMasks = masks.size();
    keep(carried.front());
    scf::YieldOp::create(builder, resized(addOperation(), widthOf(initial), true));
    blocks.truncate(outerBlocks);
    masks.truncate(outerMasks);
  };
  return keep(scf::ForOp::create(builder, constant(index, 0), constant(index, below(4)),
                                 constant(index, 1), initial, body)
                  .getResult(0));
}

Value RandomKernel::addOperation() {
  constexpr std::array kNames = {"addi",  "muli",  "shli", "shrsi", "shrui", "divsi", "divui",
                                 "remsi", "remui", "andi", "ori",   "xori",  "minsi", "maxsi"};
  Value block = anyBlock();
  switch (below(12)) {
  case 0:
    return addLoop();
  case 1:
    return keep(resized(block, 2 * std::min(width, 32U), false));
  case 2:
    return keep(arith::SelectOp::create(builder, addMask(), block, blockLike(block)));
  case 3:
    return keep(tile::TransposeOp::create(builder, block.getType(), block, ArrayRef{1, 0}));
  case 4:
  case 5:
  case 6:
    return addAffineOperation();
  default:
    OperationState state(builder.getLoc(), std::string("arith.") + kNames[below(kNames.size())],
                         {block, below(2) ? constantLike(block) : blockLike(block)},
                         block.getType());
    return keep(builder.create(state)->getResult(0));
  }
}

Value RandomKernel::addMask() {
  if (masks.size() > 1 && below(3) == 0) {
    Value other = masks[below(masks.size())];
    return masks.emplace_back(below(3) ? Value(arith::AndIOp::create(builder, masks.back(), other))
                                       : arith::OrIOp::create(builder, masks.back(), other));
  }
  Value block = anyBlock();
  std::array sides = {block, blockLike(block)};
  unsigned first = below(2);
  auto predicate =
      static_cast<arith::CmpIPredicate>(below(arith::getMaxEnumValForCmpIPredicate() + 1));
  return masks.emplace_back(
      arith::CmpIOp::create(builder, predicate, sides[first], sides[1 - first]));
}

} // namespace tilewright::testing
