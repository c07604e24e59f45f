#include "tilewright/Analysis/Interface.h"

#include "RowLengths.h"
#include "tilewright/Analysis/Flow.h"
#include "tilewright/Analysis/Index/Neighbours.h"
#include "tilewright/Analysis/Memory/Aliasing.h"
#include "tilewright/Analysis/Resources/Workload.h"
#include "tilewright/Dialect/Blocks.h"

using namespace mlir;

namespace tilewright {
namespace {

/// What must divide a scalar for `divisors` to divide its quotient, as far as a launcher checks.
unsigned beforeDivision(unsigned divisors, Value by) {
  auto constant = dyn_cast_or_null<IntegerAttr>(tile::constantOf(by));
  if (!constant || !constant.getValue().isPowerOf2() || constant.getValue().uge(kCacheLineBytes))
    return 1;
  return (divisors & ~1U) * constant.getInt() % (2 * kCacheLineBytes);
}

/// Follows the arithmetic behind addresses and masks back to the arguments.
class Questions {
public:
  Questions(Neighbours neighbours, bool hasDots)
      : neighbours(std::move(neighbours)), hasDots(hasDots) {}

  void askAbout(const GlobalAccess &access, bool feedsDots) {
    if (!tile::isBlock(access.pointer))
      return;
    unsigned vector = kVectorBytes / tile::pointeeBytesOf(access.pointer);
    // TMA is slow on rows that start within a sector, and `cp.async` can copy as little as 4 bytes.
    unsigned others = feedsDots ? vector * 2 | vector / 2 | vector / 4 : 0;
    uint32_t along = neighbours.bitsIn(access.pointer);
    // A single element may get its neighbours when programs are batched.
    bool hasVectors = along || tile::elementsOf(access.pointer) == 1;
    ask(access.pointer, {{hasVectors ? vector | others : 1}, /*inAddress=*/true, along});
    if (access.mask)
      ask(access.mask, {{vector}, /*inAddress=*/false, along});
    while (!pending.empty())
      passOn(pending.pop_back_val());
  }

  ArgumentFacts about(Value argument) const {
    ArgumentFacts wanted = questions.lookup(argument).facts;
    if (isa<tile::PointerType>(argument.getType()))
      return {questions.contains(argument) ? kVectorBytes : 1};
    return argument.getType().isInteger(1) ? ArgumentFacts() : wanted;
  }

private:
  struct Question {
    ArgumentFacts facts;
    bool inAddress = false;
    /// The bits of the block's index along which the access's vectors may lie.
    uint32_t along = 0;

    bool operator==(const Question &) const = default;
  };

  void ask(Value value, Question question) {
    if (!isa<IntegerType, tile::PointerType>(tile::elementTypeOf(value)))
      return;
    // A block that is the same throughout each vector cannot cut one short in a mask. In an address
    // it matters only if all its elements can be aligned. So no GEMM asks what divides its rows.
    if (tile::isBlock(value) && !question.along &&
        (!question.inAddress || neighbours.counts(value)))
      question.facts.divisor = 1;
    auto [entry, isNew] = questions.try_emplace(value);
    Question before = entry->second;
    entry->second = {{before.facts.divisor | question.facts.divisor,
                      before.facts.isOne || question.facts.isOne,
                      before.facts.isNonNegative || question.facts.isNonNegative},
                     before.inAddress || question.inAddress,
                     before.along | question.along};
    if (isNew || entry->second != before)
      pending.push_back(value);
  }

  void passOn(Value value) {
    Operation *op = value.getDefiningOp();
    if (op && GlobalAccess::of(op))
      return;
    Question question = questions[value];
    // Only a factor or a divisor gains from being one, whatever hands it on.
    if (op && !isa<tile::SplatOp, tile::BroadcastOp, tile::ReshapeOp, tile::PromiseOp,
                   arith::ExtSIOp, arith::ExtUIOp, arith::TruncIOp, arith::SelectOp, scf::IfOp>(op))
      question.facts.isOne = question.inAddress && isa<arith::MulIOp, arith::DivSIOp>(op);
    if (isa_and_nonnull<arith::DivSIOp>(op) && !tile::isBlock(value))
      question.facts.divisor = beforeDivision(question.facts.divisor, op->getOperand(1));
    else if (isa_and_nonnull<arith::DivSIOp, arith::ShRSIOp, tile::CastPointerOp>(op))
      question.facts.divisor = kVectorBytes;
    if (isa_and_nonnull<arith::DivSIOp, arith::RemSIOp>(op) && tile::isBlock(value))
      question.facts.isNonNegative = true;
    // Nothing that divides `x` makes `x + 1` even.
    if (isa_and_nonnull<arith::AddIOp, arith::SubIOp>(op) && !tile::isBlock(value))
      for (Value term : op->getOperands())
        if (int64_t constant = tile::integerOf(term).value_or(0))
          question.facts.divisor &= 2 * llvm::MinAlign(constant, kCacheLineBytes) - 1;
    if (isa_and_nonnull<arith::MulIOp>(op))
      for (Value factor : op->getOperands())
        if (auto constant = dyn_cast_or_null<IntegerAttr>(tile::constantOf(factor)))
          question.facts.divisor >>=
              std::min(constant.getValue().countr_zero(), bitsOf(kCacheLineBytes));
    for (Value input : inputsOf(value))
      ask(input, {question.facts, question.inAddress, alongInput(value, input, question.along)});
    // The size of a group, such as the columns that share a scale, tells how many loads it takes.
    if (isa_and_nonnull<arith::DivSIOp>(op) && tile::isBlock(value) && question.inAddress &&
        hasDots)
      ask(op->getOperand(1), {{kCacheLineBytes}, true, ~0U});
  }

  static uint32_t alongInput(Value value, Value input, uint32_t along) {
    Operation *op = value.getDefiningOp();
    if (std::optional<LinearMap> map = op ? tile::sourceIndexMap(op) : std::nullopt) {
      uint32_t reached = 0;
      for (unsigned bit = 0; bit < map->bits(); ++bit)
        reached |= (along >> bit & 1) * (*map)[bit];
      return reached;
    }
    // A quotient's runs of equal elements are of use along any axis.
    bool isKept = llvm::equal(tile::shapeOf(input), tile::shapeOf(value)) &&
                  !isa_and_nonnull<arith::DivSIOp, arith::ShRSIOp>(op);
    return isKept ? along : uint32_t(tile::elementsOf(input) - 1);
  }

  Neighbours neighbours;
  bool hasDots;
  DenseMap<Value, Question> questions;
  SmallVector<Value> pending;
};

} // namespace

KernelInterface interfaceOf(func::FuncOp kernel, const std::vector<bool> &ones) {
  KernelInterface interface;
  interface.arguments.resize(kernel.getNumArguments());
  AliasAnalysis aliases(kernel);
  Workload workload(kernel);
  Questions questions(Neighbours(kernel, ones), workload.hasDot);

  // A pointer made from an integer may come from any argument that was turned into one.
  llvm::SmallBitVector escaped(kernel.getNumArguments());
  kernel.walk([&](tile::CastPointerOp cast) {
    if (tile::elementTypeOf(cast.getResult()).isInteger())
      escaped |= aliases.rootsOf(cast.getSource()).arguments;
  });
  auto note = [&](Roots roots, bool reads, bool writes) {
    if (roots.unknown) {
      roots.arguments |= escaped;
      interface.readsElsewhere |= reads;
      interface.writesElsewhere |= writes;
    }
    for (unsigned number : roots.arguments.set_bits()) {
      interface.arguments[number].isRead |= reads;
      interface.arguments[number].isWritten |= writes;
    }
  };
  kernel.walk([&](tile::InlineAsmOp assembly) {
    Roots roots{llvm::SmallBitVector(kernel.getNumArguments()), /*unknown=*/true};
    for (Value operand : llvm::make_filter_range(assembly.getArguments(), tile::holdsPointers))
      roots.arguments |= aliases.rootsOf(operand).arguments;
    note(roots, assembly.mayAccessMemory(), assembly.mayWriteMemory());
  });
  DenseSet<Block *> withDots;
  kernel.walk([&](tile::ProductOp dot) { withDots.insert(dot->getBlock()); });
  kernel.walk([&](Operation *op) {
    std::optional<GlobalAccess> access = GlobalAccess::of(op);
    if (!access)
      return;
    questions.askAbout(*access, !access->writes && withDots.contains(op->getBlock()));
    note(aliases.rootsOf(access->pointer), access->reads, access->writes);
  });

  for (auto [number, use] : llvm::enumerate(interface.arguments)) {
    if (auto name = kernel.getArgAttrOfType<StringAttr>(number, tile::kArgumentName))
      use.name = name.str();
    use.wanted = questions.about(kernel.getArgument(number));
  }
  for (auto [use, thresholds] :
       llvm::zip(interface.arguments, thresholdsOfLengths(kernel, aliases)))
    use.thresholds = thresholds;
  auto isUsed = [](const ArgumentUse &use) { return use.isRead || use.isWritten; };
  interface.wantsDisjoint =
      llvm::count_if(interface.arguments, isUsed) > 1 &&
      llvm::any_of(interface.arguments, [](const ArgumentUse &use) { return use.isWritten; });
  auto isTiny = [&](const Tuning *tuning) { return workload.isTiny(*tuning); };
  interface.wantsManyPrograms =
      llvm::any_of(allTunings(), isTiny) || (workload.hasLoop && !workload.hasDot);
  interface.wantsOneWave = workload.hasDot && workload.hasLoop;
  auto hasSmallDots = [&](const Tuning *tuning) {
    return warpsForSmallDots(kernel, *tuning).has_value();
  };
  if (llvm::any_of(allTunings(), hasSmallDots))
    interface.crowdingPrograms = kCrowdingProgramsOfDots;
  else if (loopOverRows(kernel))
    interface.crowdingPrograms = kCrowdingProgramsOfRows;
  return interface;
}

} // namespace tilewright
