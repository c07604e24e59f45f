// In a checked build, asserts before each access that no 32-bit index chain of a live lane wrapped.
//
//     at = row * stride + col             exact = int64(row) * int64(stride) + int64(col)
//     load(p + at, mask)          ->      assert not (mask and exact != at)
//                                         load(p + at, mask)
//
// The access and its arithmetic stay as they are, so it is planned as in any other build. A value
// that a loop carries counts as exact, which is why this comes after `carryOffsets`.

#include "Utils/Build.h"
#include "tilewright/Analysis/Index/IndexChains.h"
#include "tilewright/Analysis/Memory/Aliasing.h"
#include "tilewright/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {
namespace {

constexpr uint64_t kAnyMagnitude = uint64_t{1} << 31;

/// What is known of one value of a chain. Each part is null where it would say nothing new.
struct Link {
  /// For 32 bits: no element's magnitude is larger.
  uint64_t magnitude = kAnyMagnitude;
  /// For 32 bits: the value as 64-bit arithmetic gives it.
  Value exact;
  /// The elements that a wrap has changed.
  Value wrapped;
};

bool isNarrow(Value value) { return tile::elementTypeOf(value).isInteger(32); }

Type withElements(Value shaped, unsigned bits) {
  return tile::withElementType(shaped.getType(), IntegerType::get(shaped.getContext(), bits));
}

/// Builds beside each operation of a chain what tells whether it wrapped. Most of that stays
/// unused.
class Checker {
public:
  explicit Checker(Kernel kernel) : kernel(kernel), aliases(kernel) {}

  void run() {
    llvm::SetVector<Value> chains = indexChainsOf(kernel);
    kernel.walk([&](Operation *op) {
      if (std::optional<GlobalAccess> access = GlobalAccess::of(op))
        check(op, *access);
      else if (!linksOf(op).empty() && chains.contains(op->getResult(0)))
        follow(op);
    });
    eraseDeadCode(kernel);
  }

private:
  uint64_t magnitudeOf(Value value) const {
    if (std::optional<int64_t> constant = tile::integerOf(value))
      return std::abs(*constant);
    if (value.getDefiningOp<tile::RangeOp>())
      return tile::shapeOf(value).front();
    return links.lookup(value).magnitude;
  }

  /// Nothing for an operation that computes no new number.
  std::optional<uint64_t> magnitudeOfArithmetic(Operation *op) const {
    if (keepsValues(op) || isa<arith::SelectOp>(op))
      return std::nullopt;
    uint64_t a = magnitudeOf(op->getOperand(0));
    uint64_t b = magnitudeOf(op->getOperand(1));
    return isa<arith::MulIOp>(op) ? a * b : isa<arith::ShLIOp>(op) ? a << b : a + b;
  }

  void follow(Operation *op) {
    LocatedBuilder builder(op->getLoc(), op->getNextNode());
    Value result = op->getResult(0);
    SmallVector<Value, 2> inputs = linksOf(op);
    Link link;
    if (isNarrow(result)) {
      std::optional<uint64_t> computed = magnitudeOfArithmetic(op);
      link.magnitude =
          std::min(kAnyMagnitude,
                   computed.value_or(std::max(magnitudeOf(inputs[0]), magnitudeOf(inputs.back()))));
      if ((computed && link.magnitude == kAnyMagnitude) ||
          llvm::any_of(inputs, [&](Value input) { return links.lookup(input).exact; }))
        link.exact = repeat(builder, op, 64, [&](Value input) {
          Value exact = links.lookup(input).exact;
          return exact ? exact : widen(builder, input);
        });
      // Only the end of the arithmetic is compared: a wrap that a later one undoes is harmless.
      if (link.exact && computed)
        link.wrapped = arith::CmpIOp::create(builder, arith::CmpIPredicate::ne, link.exact,
                                             widen(builder, result));
    }
    if (!link.wrapped)
      link.wrapped = passOnWraps(builder, op);
    links[result] = link;
  }

  Value passOnWraps(LocatedBuilder &builder, Operation *op) {
    SmallVector<Value, 2> wraps;
    for (Value input : linksOf(op))
      if (Value wrapped = links.lookup(input).wrapped)
        wraps.push_back(wrapped);
    if (wraps.empty())
      return {};
    if (keepsValues(op) || isa<arith::SelectOp>(op))
      return repeat(builder, op, 1, [&](Value input) -> Value {
        Value wrapped = links.lookup(input).wrapped;
        return wrapped ? wrapped
                       : arith::ConstantOp::create(builder,
                                                   builder.getZeroAttr(withElements(input, 1)));
      });
    return wraps.size() == 1 ? wraps[0] : arith::OrIOp::create(builder, wraps[0], wraps[1]);
  }

  /// The operation again, with integers of another width in the place of its links.
  static Value repeat(LocatedBuilder &builder, Operation *op, unsigned bits,
                      function_ref<Value(Value)> replace) {
    if (isa<tile::PromiseOp>(op))
      return replace(op->getOperand(0));
    IRMapping replaced;
    for (Value input : linksOf(op))
      replaced.map(input, replace(input));
    Value copy = builder.clone(*op, replaced)->getResult(0);
    copy.setType(withElements(copy, bits));
    return copy;
  }

  void check(Operation *op, const GlobalAccess &access) {
    Value wrapped = links.lookup(access.pointer).wrapped;
    if (!wrapped || !checked.insert({op->getBlock(), wrapped, access.mask}).second)
      return;
    LocatedBuilder builder(op->getLoc(), op);
    if (access.mask)
      wrapped = builder.createOrFold<arith::AndIOp>(wrapped, access.mask);
    Value holds = arith::XOrIOp::create(builder, wrapped,
                                        splatLike(builder, boolean(builder, true), wrapped));
    std::string message = "the offset from " + nameOfBase(access.pointer) +
                          " overflows 32 bits: convert an index with .to(tl.int64) first";
    tile::AssertOp::create(builder, holds, message)
        ->setAttr(kReportsOverflow, builder.getUnitAttr());
  }

  std::string nameOfBase(Value pointer) {
    Roots roots = aliases.rootsOf(pointer);
    if (!roots.unknown && roots.arguments.count() == 1)
      if (auto name = kernel.getArgAttrOfType<StringAttr>(roots.arguments.find_first(),
                                                          tile::kArgumentName))
        return name.str();
    return "the pointer";
  }

  Kernel kernel;
  AliasAnalysis aliases;
  DenseMap<Value, Link> links;
  DenseSet<std::tuple<Block *, Value, Value>> checked;
};

} // namespace

void insertChecks(Kernel kernel, const Planning &planning) {
  if (planning.options.checked)
    Checker(kernel).run();
}

} // namespace tilewright
