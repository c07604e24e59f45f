// A reduction takes away one index bit of the axis after another: first those that each warp can
// do alone, then the rest on the warps' partial results. All holders of a result do the same
// arithmetic in the same order, so they get the same bits.

#include "Combining.h"
#include "Operations.h"
#include "Shuffles.h"
#include "tilewright/Analysis/Index/Strides.h"
#include "tilewright/Analysis/Resources/Scratch.h"

#include "llvm/ADT/TypeSwitch.h"
#include "llvm/IR/IntrinsicsNVPTX.h"

namespace tilewright::lowering {
namespace {

namespace arith = mlir::arith;
namespace intrinsic = llvm::Intrinsic;

/// The `redux.sync` that does this operation over a whole warp, if there is one.
intrinsic::ID warpInstruction(mlir::Operation *op, const Gpu &gpu) {
  if (!op || !gpu.has(Feature::WarpReductions) || !op->getResult(0).getType().isInteger(32))
    return intrinsic::not_intrinsic;
  return llvm::TypeSwitch<mlir::Operation *, intrinsic::ID>(op)
      .Case([](arith::AddIOp) { return intrinsic::nvvm_redux_sync_add; })
      .Case([](arith::AndIOp) { return intrinsic::nvvm_redux_sync_and; })
      .Case([](arith::OrIOp) { return intrinsic::nvvm_redux_sync_or; })
      .Case([](arith::XOrIOp) { return intrinsic::nvvm_redux_sync_xor; })
      .Case([](arith::MaxSIOp) { return intrinsic::nvvm_redux_sync_max; })
      .Case([](arith::MinSIOp) { return intrinsic::nvvm_redux_sync_min; })
      .Case([](arith::MaxUIOp) { return intrinsic::nvvm_redux_sync_umax; })
      .Case([](arith::MinUIOp) { return intrinsic::nvvm_redux_sync_umin; })
      .Default(intrinsic::ID{intrinsic::not_intrinsic});
}

class Reduction {
public:
  Reduction(Emitter &emitter, tile::ReduceOp op)
      : emitter(emitter), builder(emitter.builder), op(op), symmetric(op.getSymmetricOperation()),
        axis(axisMask(tile::shapeOf(op.getSources()[0]), op.getAxis())) {}

  void emit() {
    Tuples tuples = Tuples::ofOperands(emitter, op);
    uint32_t acrossBlocks = op.hasFixedOrder() ? axis & tuples.layout.blocks.reach() : 0;
    Partials partials = partialsOf(op);
    if (std::optional<Tuples> hits = firstHits(tuples.layout, axis & ~partials.open))
      tuples = std::move(*hits);
    tuples = along(tuples, axis & ~partials.open);
    if (partials.open) {
      tuples = along(gatherPartials(emitter, op, partials, tuples), partials.open & ~acrossBlocks);
      tuples = along(tuples, acrossBlocks);
    }
    tuples.defineResultsOf(emitter, op);
  }

private:
  /// Whether each of `bits` adds more to the indices than all those below it, and `none` can win
  /// against no index.
  bool rises(mlir::Value indices, uint32_t bits, mlir::Value none) const {
    StrideInfo known = emitter.strideInfo().trusting(Trust::Proofs).of(indices);
    if (auto convert = none.getDefiningOp<tile::ConvertOp>())
      none = convert.getSource();
    std::optional<int64_t> loser = tile::integerOf(none);
    if (!loser || !known.isNonNegative() || known.presumed || known.pastSeam ||
        (isa<arith::MinSIOp>(symmetric) ? std::cmp_less(*loser, known.largest) : *loser > 0))
      return false;
    int64_t below = 0;
    return llvm::all_of(splitBits(bits), [&](uint32_t bit) {
      int64_t step = known.steps[bitsOf(bit)].value_or(0);
      return step > 0 && step > std::exchange(below, below + step);
    });
  }

  /// The least of `where(hit, index, none)` is the first hit, as in an `argmax`, and the largest
  /// the last. Within a thread, a chain of selections finds it with no comparison of indices.
  std::optional<Tuples> firstHits(const Layout &layout, uint32_t bits) {
    // Longer chains would leave the thread waiting for each link.
    constexpr int kMostChainBits = 3;
    bits &= layout.registerMask;
    while (std::popcount(bits) > kMostChainBits)
      bits ^= std::bit_floor(bits);
    auto where = op.getOperand(0).getDefiningOp<arith::SelectOp>();
    if (!isa_and_nonnull<arith::MinSIOp, arith::MaxSIOp>(symmetric) || !where || !bits ||
        !tile::isBlock(where.getCondition()) ||
        !rises(where.getTrueValue(), bits, where.getFalseValue()))
      return std::nullopt;
    Tuples hits{withoutBits(layout, bits)};
    LinearMap firsts = hits.layout.registers();
    LinearMap links(splitBits(bits));
    for (uint32_t first : llvm::map_range(llvm::seq(firsts.size()), firsts)) {
      llvm::Value *found = emitter.get(where.getFalseValue());
      for (uint32_t link : llvm::map_range(llvm::seq(links.size()), links)) {
        unsigned reg =
            layout.registerOf(first | (isa<arith::MinSIOp>(symmetric) ? bits ^ link : link));
        found = builder.CreateSelect(emitter.get(where.getCondition(), reg),
                                     emitter.get(where.getTrueValue(), reg), found);
      }
      hits.registers.push_back({found});
    }
    return hits;
  }

  /// Each of `bits` belongs to registers or to lanes.
  Tuples along(Tuples tuples, uint32_t bits) {
    if (!op.hasFixedOrder())
      return inAnyOrder(inThread(tuples, bits & tuples.layout.registerMask), bits);
    while (bits) {
      uint32_t inLanes = std::bit_floor(bits & ~tuples.layout.registerMask);
      uint32_t above = inLanes ? bits & -(2 * inLanes) : bits;
      tuples = inThread(tuples, above);
      bits &= ~(above | inLanes);
      if (inLanes)
        tuples = acrossLanes(tuples, inLanes, std::bit_floor(bits & tuples.layout.registerMask));
    }
    return tuples;
  }

  /// A balanced tree, depth first so that few partial results are live.
  Tuple tree(const Tuples &tuples, uint32_t index, uint32_t bits) {
    if (!bits)
      return tuples.at(index);
    uint32_t last = op.hasFixedOrder() ? bits & -bits : std::bit_floor(bits);
    Tuple earlier = tree(tuples, index, bits ^ last);
    return combine(emitter, op, earlier, tree(tuples, index | last, bits ^ last));
  }

  Tuples inThread(const Tuples &tuples, uint32_t bits) {
    Tuples reduced{withoutBits(tuples.layout, bits)};
    LinearMap indices = reduced.layout.registers();
    for (uint32_t reg = 0; reg < indices.size(); ++reg)
      reduced.registers.push_back(tree(tuples, indices(reg), bits));
    return reduced;
  }

  Tuples inAnyOrder(Tuples tuples, uint32_t bits) {
    bits &= tuples.layout.lanes.reach();
    intrinsic::ID instruction = warpInstruction(symmetric, emitter.options.gpu);
    if (!instruction || std::popcount(bits) != kLaneBits) {
      for (uint32_t bit : splitBits(bits))
        tuples = acrossLanes(tuples, bit, 0);
      return tuples;
    }
    for (Tuple &tuple : tuples.registers)
      tuple[0] = builder.CreateIntrinsic(instruction, {tuple[0], builder.getInt32(~0U)});
    tuples.layout = withoutBits(tuples.layout, bits);
    return tuples;
  }

  /// Combines along an index bit that belongs to lanes. Given a `spare` bit of the registers, the
  /// two lanes each take one half of the work, and differ in that bit from then on.
  Tuples acrossLanes(const Tuples &tuples, uint32_t bit, uint32_t spare) {
    uint32_t laneBit = *tuples.layout.lanes.preimage(bit);
    llvm::Value *isLater = hasThreadBit(emitter, laneBit);
    std::vector<uint32_t> lanes(tuples.layout.lanes.begin(), tuples.layout.lanes.end());
    lanes[bitsOf(laneBit)] = spare;
    Tuples kept{tuples.layout};
    kept.layout.registerMask &= ~spare;
    kept.layout.lanes = LinearMap(std::move(lanes));

    Tuples sent = kept;
    LinearMap indices = kept.layout.registers();
    for (uint32_t index : llvm::map_range(llvm::seq(indices.size()), indices)) {
      const Tuple &low = tuples.at(index);
      const Tuple &high = tuples.at(index | spare);
      kept.registers.push_back(spare ? select(builder, isLater, high, low) : low);
      sent.registers.push_back(spare ? select(builder, isLater, low, high) : low);
    }
    Tuples others = sent.moved(
        sent.layout, [&](ValuesRef block) { return shuffleXor(builder, block, laneBit); });
    for (auto [own, other] : llvm::zip(kept.registers, others.registers)) {
      Tuple earlier = symmetric ? own : select(builder, isLater, other, own);
      own = combine(emitter, op, earlier, symmetric ? other : select(builder, isLater, own, other));
    }
    return kept;
  }

  Emitter &emitter;
  Builder &builder;
  tile::ReduceOp op;
  mlir::Operation *symmetric;
  uint32_t axis;
};

} // namespace

void emit(Emitter &emitter, tile::ReduceOp op) { Reduction(emitter, op).emit(); }

} // namespace tilewright::lowering
