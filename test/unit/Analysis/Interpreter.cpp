#include "Interpreter.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace tilewright::testing {
namespace {

using Result = std::optional<APInt>;

Result compute(Operation *op, ArrayRef<APInt> x) {
  unsigned width = widthOf(op->getResult(0));
  auto unlessZero = [&](auto divide) { return x[1].isZero() ? Result() : (x[0].*divide)(x[1]); };
  using Division = APInt (APInt::*)(const APInt &) const;
  return TypeSwitch<Operation *, Result>(op)
      .Case([&](arith::AddIOp) { return x[0] + x[1]; })
      .Case([&](arith::SubIOp) { return x[0] - x[1]; })
      .Case([&](arith::MulIOp) { return x[0] * x[1]; })
      .Case([&](arith::AndIOp) { return x[0] & x[1]; })
      .Case([&](arith::OrIOp) { return x[0] | x[1]; })
      .Case([&](arith::XOrIOp) { return x[0] ^ x[1]; })
      .Case([&](arith::ShLIOp) { return x[0].shl(x[1]); })
      .Case([&](arith::ShRSIOp) { return x[0].ashr(x[1]); })
      .Case([&](arith::ShRUIOp) { return x[0].lshr(x[1]); })
      .Case([&](arith::DivSIOp) { return unlessZero(Division{&APInt::sdiv}); })
      .Case([&](arith::DivUIOp) { return unlessZero(Division{&APInt::udiv}); })
      .Case([&](arith::RemSIOp) { return unlessZero(Division{&APInt::srem}); })
      .Case([&](arith::RemUIOp) { return unlessZero(Division{&APInt::urem}); })
      .Case([&](arith::MinSIOp) { return llvm::APIntOps::smin(x[0], x[1]); })
      .Case([&](arith::MaxSIOp) { return llvm::APIntOps::smax(x[0], x[1]); })
      .Case([&](arith::SelectOp) { return x[0].isOne() ? x[1] : x[2]; })
      .Case([&](arith::ExtUIOp) { return x[0].zext(width); })
      .Case<arith::ExtSIOp, arith::TruncIOp, tile::CastPointerOp>(
          [&](auto) { return x[0].sextOrTrunc(width); })
      .Case([&](arith::CmpIOp compare) {
        return APInt(1, arith::applyCmpPredicate(compare.getPredicate(), x[0], x[1]));
      })
      .Case([&](tile::AddPointerOp sum) {
        return x[0] + x[1].sextOrTrunc(width) * tile::pointeeBytesOf(sum);
      });
}

int64_t numberOf(const APInt &bits) {
  return bits.getBitWidth() == 1 ? bits.getBoolValue() : bits.getSExtValue();
}

APInt bitsOf(int64_t number, Value value) { return APInt(64, number).trunc(widthOf(value)); }

} // namespace

unsigned widthOf(Value value) {
  Type element = tile::elementTypeOf(value);
  return element.isInteger() ? element.getIntOrFloatBitWidth() : 64;
}

Interpreter::Interpreter(func::FuncOp kernel, ArrayRef<int64_t> arguments) {
  for (auto [argument, number] : llvm::zip_equal(kernel.getArguments(), arguments))
    values[argument] = {numberOf(bitsOf(number, argument))};
  run(kernel.front());
}

const Elements *Interpreter::find(Value value) const {
  auto found = values.find(value);
  return found == values.end() || found->second.empty() ? nullptr : &found->second;
}

void Interpreter::assign(ValueRange targets, ValueRange sources) {
  auto copies = llvm::map_to_vector(sources, [&](Value source) { return values.lookup(source); });
  for (auto [target, elements] : llvm::zip_equal(targets, copies))
    values[target] = elements;
}

void Interpreter::run(scf::ForOp loop) {
  assign(loop.getRegionIterArgs(), loop.getInitArgs());
  for (int64_t index = scalar(loop.getLowerBound()); index < scalar(loop.getUpperBound());
       index += scalar(loop.getStep())) {
    values[loop.getInductionVar()] = {index};
    run(*loop.getBody());
    assign(loop.getRegionIterArgs(), loop.getYieldedValues());
  }
  assign(loop.getResults(), loop.getRegionIterArgs());
  // What the body computed belongs to an iteration that is over.
  loop.getBody()->walk([&](Operation *op) {
    for (Value result : op->getResults())
      values.erase(result);
  });
}

void Interpreter::run(Block &block) {
  for (Operation &op : block.without_terminator()) {
    if (auto loop = dyn_cast<scf::ForOp>(op)) {
      run(loop);
      continue;
    }
    Elements elements;
    auto count = static_cast<uint32_t>(tile::elementsOf(op.getResult(0)));
    for (uint32_t index = 0; index < count; ++index)
      if (std::optional<int64_t> number = element(&op, index))
        elements.push_back(*number);
    values[op.getResult(0)] = elements.size() == count ? elements : Elements();
  }
}

std::optional<int64_t> Interpreter::element(Operation *op, uint32_t index) const {
  if (auto constant = dyn_cast_or_null<IntegerAttr>(tile::constantOf(op->getResult(0))))
    return numberOf(constant.getValue());
  if (isa<tile::RangeOp>(op))
    return index;
  if (std::optional<LinearMap> sourceIndex = tile::sourceIndexMap(op))
    index = (*sourceIndex)(index);
  SmallVector<APInt, 3> operands;
  for (Value operand : op->getOperands()) {
    const Elements *elements = find(operand);
    if (!elements)
      return std::nullopt;
    operands.push_back(bitsOf((*elements)[tile::isBlock(operand) ? index : 0], operand));
  }
  bool onlyMoves = isa<tile::SplatOp, tile::BroadcastOp, tile::ReshapeOp, tile::TransposeOp>(op);
  Result result = onlyMoves ? operands.front() : compute(op, operands);
  return result ? std::optional(numberOf(*result)) : std::nullopt;
}

} // namespace tilewright::testing
