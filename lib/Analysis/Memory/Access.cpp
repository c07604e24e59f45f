#include "tilewright/Analysis/Memory/Access.h"

#include "tilewright/Analysis/Index/Formulas.h"
#include "tilewright/Dialect/Blocks.h"

using namespace mlir;

namespace tilewright {
namespace {

Value unconverted(Value block) {
  auto convert = block.getDefiningOp<tile::ConvertOp>();
  return convert ? convert.getSource() : block;
}

bool isFormula(Value value) {
  return !tile::hasLayout(unconverted(value)) && FormulaAnalysis().contains(unconverted(value));
}

Provisos unite(const Provisos &a, const Provisos &b) {
  llvm::SetVector<Value> all(a.begin(), a.end());
  all.insert_range(b);
  return {all.begin(), all.end()};
}

/// Triton guesses no alignment, so a promise that makes a vector only with a guess was never
/// tested.
bool testsGuess(Value proviso) {
  return llvm::any_of(proviso.getUsers(), llvm::IsaPred<tile::GuessOp>);
}

/// Guesses along which index bits an address moves by little. A quotient seldom changes between
/// neighbours, a remainder changes as its dividend does, and an unknown factor is a row's length.
class Motions {
public:
  explicit Motions(const StrideAnalysis &strideInfo) : strideInfo(strideInfo) {}

  uint32_t creepingBitsOf(Value pointer) {
    Motion motion = of(pointer);
    return motion.moves & ~motion.jumps;
  }

private:
  struct Motion {
    uint32_t moves = 0;
    uint32_t jumps = 0;
  };

  Motion of(Value value) {
    if (!known.contains(value)) {
      Motion motion = derive(value);
      known[value] = motion;
    }
    return known.lookup(value);
  }

  Motion derive(Value value) {
    uint32_t varying = (tile::elementsOf(value) - 1) & ~strideInfo.of(value).constantBits();
    Operation *op = value.getDefiningOp();
    if (!varying || isa_and_nonnull<arith::DivSIOp, arith::DivUIOp>(op))
      return {};
    if (isa_and_nonnull<tile::RangeOp>(op))
      return {varying};
    if (!op || !formulas.contains(value) || isa<tile::LookupOp>(op))
      return {varying, varying};
    Motion motion;
    std::optional<LinearMap> sourceIndex = tile::sourceIndexMap(op);
    for (Value operand : op->getOperands()) {
      Motion source = of(operand);
      for (uint32_t bit : splitBits(varying)) {
        uint32_t image = sourceIndex ? (*sourceIndex)(bit) : bit;
        motion.moves |= source.moves & image ? bit : 0;
        motion.jumps |= source.jumps & image ? bit : 0;
      }
    }
    if (isa<arith::MulIOp, arith::ShLIOp>(op) && !isSmallFactor(op))
      motion.jumps = motion.moves;
    return motion;
  }

  /// Such as the stride of a convolution.
  static bool isSmallFactor(Operation *op) {
    std::optional<int64_t> constant = tile::integerOf(op->getOperand(1));
    return constant && llvm::isInt<3>(*constant);
  }

  const StrideAnalysis &strideInfo;
  FormulaAnalysis formulas;
  DenseMap<Value, Motion> known;
};

} // namespace

uint32_t Run::mask() const { return indexAt(length() - 1); }

uint32_t Run::indexAt(unsigned position) const {
  uint32_t index = 0;
  for (auto [number, bit] : llvm::enumerate(bits))
    if (position >> number & 1)
      index |= bit;
  return index;
}

Access::Access(const StrideInfo &addresses, const StrideInfo &mask, unsigned bytes)
    : addressInfo(addresses), maskInfo(mask), allProvisos(unite(addresses.provisos, mask.provisos)),
      bytes(bytes) {
  while (uint32_t bit = addresses.bitWithStep(int64_t{bytes} * longestRun.length()))
    longestRun.bits.push_back(bit);
  unsigned most = std::min(longestRun.length(), kVectorBytes / bytes);
  while (alignedLength < most && addresses.divisorWithout(longestRun.indexAt(
                                     2 * alignedLength - 1)) >= uint64_t{2} * alignedLength * bytes)
    alignedLength *= 2;
  vectorLength = addresses.pastSeam ? most : alignedLength;
}

Access::Access(Value pointer, Value mask, const StrideAnalysis &strideInfo)
    : Access(strideInfo.of(pointer), strideInfo.of(mask), tile::pointeeBytesOf(pointer)) {
  auto trusting = [&](Trust level) {
    const StrideAnalysis &known = strideInfo.trusting(level);
    return Access(known.of(pointer), known.of(mask), bytes);
  };
  // The way round a failed proviso is a short loop for formulas, and long code for anything else.
  if (!allProvisos.empty() && !(isFormula(pointer) && isFormula(mask))) {
    Access proved = trusting(Trust::Proofs);
    auto isMaskedAlike = [&](uint32_t bit) {
      return proved.maskInfo.steps[bitsOf(bit)] == maskInfo.steps[bitsOf(bit)];
    };
    if (proved.vector().bits == vector().bits && llvm::all_of(vector().bits, isMaskedAlike))
      *this = std::move(proved);
  }
  if (&strideInfo.trusting(Trust::Promises) != &strideInfo)
    addPromises(trusting(Trust::Promises), tile::elementsOf(pointer) / strideInfo.hintedThreads());
  if (longestRun.bits.empty() && tile::shapeOf(pointer).size() > 1)
    likelyRun = Motions(strideInfo).creepingBitsOf(unconverted(pointer));
}

void Access::addPromises(const Access &promised, unsigned perThread) {
  size_t shared = std::min(longestRun.bits.size(), promised.longestRun.bits.size());
  if (!llvm::equal(ArrayRef(longestRun.bits).take_front(shared),
                   ArrayRef(promised.longestRun.bits).take_front(shared)))
    return;
  vectorLength = std::max(vectorLength, std::min(longestRun.length(), promised.vectorLength));
  Run trusted = promised.vector(promised.maskInfo.constantBits());
  trusted.bits.truncate(std::min<size_t>(trusted.bits.size(), bitsOf(std::max(perThread, 1U))));
  bool addsSomething =
      trusted.length() > alignedLength || (trusted.mask() & ~maskInfo.constantBits());
  if (trusted.length() < vectorLength || !addsSomething || addressInfo.pastSeam ||
      llvm::any_of(promised.allProvisos, testsGuess))
    return;
  longestRun = promised.longestRun;
  allProvisos = unite(allProvisos, promised.allProvisos);
  trustedBits = trusted.mask();
  vectorLength = trusted.length();
  if (!promised.addressInfo.isDivisorGuessed)
    alignedLength = vectorLength;
}

Run Access::vector(uint32_t available) const {
  auto bits = ArrayRef(longestRun.bits).take_front(bitsOf(vectorLength));
  return {llvm::to_vector(bits.take_while([&](uint32_t bit) { return bit & available; }))};
}

std::vector<uint32_t> Access::order() const {
  // An unknown step is more likely to be a row's length than a small number. Without a better
  // guess, the last axis is the likeliest to be dense.
  constexpr uint64_t kUnknownDistance = 4096;
  auto distance = [&](uint32_t bit) -> uint64_t {
    if (bit & longestRun.mask())
      return 0;
    std::optional<int64_t> step = addressInfo.steps[bitsOf(bit)];
    if (step == 0)
      return kUnknownDistance + 1;
    if (step)
      return std::min(llvm::AbsoluteValue(*step), kUnknownDistance);
    return bit & likelyRun ? kUnknownDistance - 1 : kUnknownDistance;
  };
  std::vector<uint32_t> rest =
      splitBits(((1U << addressInfo.steps.size()) - 1) & ~longestRun.mask());
  llvm::sort(rest, [&](uint32_t a, uint32_t b) {
    return std::pair(distance(a), a) < std::pair(distance(b), b);
  });
  rest.insert(rest.begin(), longestRun.bits.begin(), longestRun.bits.end());
  return rest;
}

Layout Access::bestLayout(Team team, const Tuning &tuning, uint32_t reducedBits) const {
  // Less than a word saves no time, and is too little for an asynchronous copy.
  unsigned perThread = std::max<unsigned>(llvm::divideCeil(sizeof(uint32_t), bytes),
                                          (1U << addressInfo.steps.size()) / team.threads());
  unsigned length = std::min(vector().length(), perThread);
  std::vector<uint32_t> bits = order();
  bool reducesRun = reducedBits && (longestRun.mask() & ~reducedBits) == 0;
  // Where requests are narrow, a thread makes neighbouring ones, which share their address and
  // can be realigned. So the run's next bits are the last to be given to warps.
  size_t inRequest = bitsOf(length * kWarpSize);
  if (vector().length() * bytes < kVectorBytes && longestRun.bits.size() > inRequest) {
    size_t end = longestRun.bits.size();
    // A sum starts from the top bit, and all that lies below the warps' crosses shared memory.
    if (reducesRun)
      end = std::min<size_t>(end, inRequest + (length * bytes < sizeof(uint32_t)
                                                   ? bitsOf(tuning.placement.neighboursOfReducedRow)
                                                   : 0));
    std::reverse(bits.begin() + inRequest, bits.begin() + end);
    std::rotate(bits.begin() + inRequest, bits.begin() + end, bits.end());
  }
  if (reducesRun) {
    // The reduced bits keep the lowest places: a few lanes, and what the others cannot fill.
    auto others = llvm::filter_to_vector(bits, [&](uint32_t bit) { return !(bit & reducedBits); });
    std::erase_if(bits, [&](uint32_t bit) { return !(bit & reducedBits); });
    int places = bitsOf(length * team.threads());
    int line = bitsOf(length * tuning.placement.lanesPerRow);
    int kept = std::min(std::max(line, places - static_cast<int>(others.size())),
                        std::popcount(reducedBits));
    bits.insert(bits.begin() + kept, others.begin(), others.end());
  }
  return Layout::coalesced(bits, length, team);
}

Layout Access::layoutForGathering(Team team, uint32_t lookedUpBits) const {
  std::vector<uint32_t> bits = order();
  size_t inLine = std::min<size_t>(longestRun.bits.size(), bitsOf(kCacheLineBytes / bytes));
  auto rank = [&](uint32_t bit) {
    return std::tuple(!(bit & lookedUpBits), (bit & addressInfo.knownBits()) != 0, bit);
  };
  llvm::sort(llvm::drop_begin(bits, inLine),
             [&](uint32_t a, uint32_t b) { return rank(a) < rank(b); });
  return Layout::coalesced(bits, vector().length(), team);
}

std::optional<Layout> Access::bestWithinWarps(const Layout &held) const {
  uint32_t own = held.registerMask | held.lanes.reach();
  Run widest = vector(own);
  uint32_t left = own & ~widest.mask();
  // Lanes take a cache line and then keep their old bits, so that registers keep theirs.
  SmallVector<uint32_t> candidates = longestRun.bits;
  candidates.resize(std::min<size_t>(candidates.size(), bitsOf(kCacheLineBytes / bytes)));
  llvm::append_range(candidates, held.lanes);
  llvm::append_range(candidates, order());
  std::vector<uint32_t> lanes;
  for (uint32_t bit : candidates) {
    if ((bit & left) && lanes.size() < kLaneBits)
      lanes.push_back(bit);
    left &= ~bit;
  }
  if (lanes.size() < kLaneBits || held.threads().ignoredBits() || widest.bits != vector().bits)
    return std::nullopt;
  Layout layout =
      Layout::fromThreads(addressInfo.steps.size(), LinearMap(lanes), held.warps, held.blocks);
  return waste(layout) == 1 ? std::optional(layout) : std::nullopt;
}

std::optional<Layout> Access::sharedAmongLanes(const Layout &held) const {
  constexpr unsigned kMostAddressBits = 3;
  std::vector<uint32_t> scattered = splitBits(held.registerMask & ~longestRun.mask());
  if (scattered.size() <= kMostAddressBits || !held.lanes.ignoredBits())
    return std::nullopt;
  std::vector<uint32_t> lanes(held.lanes.begin(), held.lanes.end());
  for (uint32_t &image : lanes) {
    if (!image && !scattered.empty()) {
      image = scattered.back();
      scattered.pop_back();
    }
  }
  return Layout::fromThreads(addressInfo.steps.size(), LinearMap(lanes), held.warps, held.blocks);
}

unsigned Access::waste(const Layout &layout) const {
  uint32_t request = vector(layout.registerMask).mask() | layout.lanes.reach();
  unsigned used = bytes;
  unsigned usable = bytes;
  for (uint32_t bit : longestRun.bits) {
    if (usable == kSectorBytes)
      break;
    usable *= 2;
    if (bit & request)
      used *= 2;
  }
  return usable / used;
}

} // namespace tilewright
