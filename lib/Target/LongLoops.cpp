#include "LongLoops.h"

#include "llvm/Analysis/LoopInfo.h"
#include "llvm/IR/Dominators.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/IntrinsicsNVPTX.h"
#include "llvm/IR/PatternMatch.h"

using namespace llvm;

namespace tilewright {
namespace {

/// Instructions that an iteration may skip, from which a loop counts as very long.
constexpr size_t kLeastConditionalInstructions = 4096;

class Recomputation {
public:
  explicit Recomputation(Loop &loop) : loop(loop) {
    IRBuilder<> builder(loop.getHeader(), loop.getHeader()->getFirstInsertionPt());
    // Unlike the intrinsic, this is never moved.
    thread =
        builder.CreateCall(InlineAsm::get(FunctionType::get(builder.getInt32Ty(), false),
                                          "mov.u32 $0, %tid.x;", "=r", /*hasSideEffects=*/true));
  }

  void run() {
    for (BasicBlock *block : loop.blocks()) {
      copies.clear();
      for (Instruction &user : make_range(block->getFirstNonPHIIt(), block->end()))
        for (Use &use : user.operands())
          use.set(copyBefore(use, user));
    }
  }

private:
  static bool isThreadIndex(Value *value) {
    return PatternMatch::match(value,
                               PatternMatch::m_Intrinsic<Intrinsic::nvvm_read_ptx_sreg_tid_x>());
  }

  /// Whether it is arithmetic on the thread's index, done before the loop.
  bool isDerived(Value *value) {
    auto *op = dyn_cast<Instruction>(value);
    if (!op || loop.contains(op))
      return false;
    if (auto found = known.find(op); found != known.end())
      return found->second;
    bool derived = isThreadIndex(op) ||
                   (isa<BinaryOperator, CastInst, ICmpInst, SelectInst, GetElementPtrInst>(op) &&
                    any_of(op->operands(), [&](Value *operand) { return isDerived(operand); }));
    return known[op] = derived;
  }

  Value *copyBefore(Value *value, Instruction &user) {
    if (!isDerived(value))
      return value;
    if (isThreadIndex(value))
      return thread;
    if (Value *copy = copies.lookup(value))
      return copy;
    Instruction *copy = cast<Instruction>(value)->clone();
    for (Use &use : copy->operands())
      use.set(copyBefore(use, user));
    copy->insertBefore(user.getIterator());
    return copies[value] = copy;
  }

  Loop &loop;
  Value *thread;
  DenseMap<Instruction *, bool> known;
  /// Those of the block that is being visited.
  DenseMap<Value *, Value *> copies;
};

} // namespace

PreservedAnalyses RecomputeInLongLoops::run(Function &function, FunctionAnalysisManager &analyses) {
  DominatorTree &dominators = analyses.getResult<DominatorTreeAnalysis>(function);
  // Inner loops come first, while their values still derive from the intrinsic.
  SmallVector<Loop *, 4> loops = analyses.getResult<LoopAnalysis>(function).getLoopsInPreorder();
  for (Loop *loop : reverse(loops)) {
    size_t conditional = 0;
    for (BasicBlock *block : loop->blocks())
      if (BasicBlock *latch = loop->getLoopLatch(); latch && !dominators.dominates(block, latch))
        conditional += block->size();
    if (conditional >= kLeastConditionalInstructions)
      Recomputation(*loop).run();
  }
  return PreservedAnalyses::allInSet<CFGAnalyses>();
}

} // namespace tilewright
