// Branches and loops: the emitter's own, and those of `scf`.

#include "Formulas.h"
#include "Mma/Mma.h"
#include "Operations.h"

#include "llvm/IR/MDBuilder.h"

#include "llvm/Support/SaveAndRestore.h"

namespace tilewright::lowering {
namespace {

/// The registers that pass from several blocks into one. Neighbours of 16 bits travel as pairs,
/// so that they take one register.
class Merge {
public:
  /// Adds what the current block passes on.
  void addIncoming(Builder &builder, ValuesRef registers) {
    if (incoming.empty() && phis.empty())
      findPairs(registers);
    Values packed;
    for (bool isPair : pairs) {
      packed.push_back(isPair ? packVector(builder, registers.take_front(2)) : registers.front());
      registers = registers.drop_front(isPair ? 2 : 1);
    }
    incoming.emplace_back(builder.GetInsertBlock(), std::move(packed));
    connect();
  }

  /// The merged registers, at the start of the current block. More may come in later.
  Values take(Builder &builder) {
    for (llvm::Value *value : incoming.front().second)
      phis.push_back(builder.CreatePHI(value->getType(), 2));
    connect();
    Values registers;
    for (auto [phi, isPair] : llvm::zip_equal(phis, pairs))
      registers.append(isPair ? unpackVector(builder, phi) : Values{phi});
    return registers;
  }

private:
  void findPairs(ValuesRef registers) {
    while (!registers.empty()) {
      llvm::Type *type = registers.front()->getType();
      pairs.push_back(type->is16bitFPTy() && registers.size() > 1 &&
                      registers[1]->getType() == type);
      registers = registers.drop_front(pairs.back() ? 2 : 1);
    }
  }

  void connect() {
    if (phis.empty())
      return;
    for (auto &[block, values] : incoming)
      for (auto [phi, value] : llvm::zip_equal(phis, values))
        phi->addIncoming(value, block);
    incoming.clear();
  }

  llvm::SmallVector<bool> pairs;
  llvm::SmallVector<llvm::PHINode *> phis;
  llvm::SmallVector<std::pair<llvm::BasicBlock *, Values>, 2> incoming;
};

llvm::BasicBlock *newBlock(Builder &builder, llvm::StringRef name) {
  return llvm::BasicBlock::Create(builder.getContext(), name,
                                  builder.GetInsertBlock()->getParent());
}

/// Keeps the blocks in the order in which they are written.
void continueIn(Builder &builder, llvm::BasicBlock *block) {
  block->moveAfter(builder.GetInsertBlock());
  builder.SetInsertPoint(block);
}

/// Whether an index below `stop` can overflow when it grows by `step`.
bool mayStepPastLargest(llvm::Value *stop, llvm::Value *step) {
  auto *knownStop = llvm::dyn_cast<llvm::ConstantInt>(stop);
  auto *knownStep = llvm::dyn_cast<llvm::ConstantInt>(step);
  bool overflows = !knownStep || !knownStep->isOne();
  if (knownStop && knownStep)
    std::ignore = knownStop->getValue().sadd_ov(knownStep->getValue(), overflows);
  return overflows;
}

} // namespace

Values Emitter::emitIf(llvm::Value *condition, Arm then, Arm otherwise, Odds odds) {
  if (auto *known = llvm::dyn_cast<llvm::ConstantInt>(condition))
    return known->isOne() ? then() : otherwise();

  llvm::BasicBlock *thenBlock = newBlock(builder, "then");
  llvm::BasicBlock *elseBlock = newBlock(builder, "else");
  llvm::BasicBlock *after = newBlock(builder, "after");
  builder.CreateCondBr(condition, thenBlock, elseBlock,
                       odds == Odds::Likely
                           ? llvm::MDBuilder(builder.getContext()).createLikelyBranchWeights()
                           : nullptr);
  Merge results;
  for (auto [block, arm] : {std::pair(thenBlock, then), std::pair(elseBlock, otherwise)}) {
    Formulas::Scope scope(formulas());
    continueIn(builder, block);
    results.addIncoming(builder, arm());
    builder.CreateBr(after);
  }
  continueIn(builder, after);
  return results.take(builder);
}

void Emitter::emitIf(llvm::Value *condition, llvm::function_ref<void()> then) {
  auto withoutResults = [&] {
    then();
    return Values();
  };
  emitIf(condition, withoutResults, [] { return Values(); });
}

Values Emitter::emitForEachBit(llvm::Value *bits, ValuesRef carried, LoopBody body) {
  auto visitAll = [&] {
    llvm::BasicBlock *before = builder.GetInsertBlock();
    llvm::BasicBlock *loop = newBlock(builder, "each_bit");
    llvm::BasicBlock *after = newBlock(builder, "after");
    Merge arguments;
    arguments.addIncoming(builder, carried);
    builder.CreateBr(loop);
    continueIn(builder, loop);
    llvm::PHINode *left = builder.CreatePHI(bits->getType(), 2);
    Values current = arguments.take(builder);
    llvm::Value *zeros =
        builder.CreateBinaryIntrinsic(llvm::Intrinsic::ctlz, left, builder.getTrue());
    llvm::Value *number = builder.CreateSub(builder.getInt32(31), zeros);
    Values next = body(number, current);
    llvm::Value *rest = builder.CreateXor(left, builder.CreateShl(builder.getInt32(1), number));
    left->addIncoming(bits, before);
    left->addIncoming(rest, builder.GetInsertBlock());
    arguments.addIncoming(builder, next);
    builder.CreateCondBr(builder.CreateIsNotNull(rest), loop, after);
    continueIn(builder, after);
    return next;
  };
  return emitIf(
      builder.CreateIsNull(bits), [&] { return Values(carried); }, visitAll, Odds::Likely);
}

Values Emitter::emitLoop(llvm::Value *start, llvm::Value *stop, llvm::Value *step,
                         ValuesRef carried, LoopBody body) {
  llvm::BasicBlock *loop = newBlock(builder, "loop");
  llvm::BasicBlock *after = newBlock(builder, "after");
  Merge arguments;
  Merge results;
  arguments.addIncoming(builder, carried);
  results.addIncoming(builder, carried);
  llvm::BasicBlock *before = builder.GetInsertBlock();
  builder.CreateCondBr(builder.CreateICmpSLT(start, stop), loop, after);

  Formulas::Scope scope(formulas());
  continueIn(builder, loop);
  llvm::PHINode *index = builder.CreatePHI(start->getType(), 2);
  Values next = body(index, arguments.take(builder));
  llvm::Value *nextIndex = builder.CreateAdd(index, step);
  llvm::Value *goesOn = mayStepPastLargest(stop, step)
                            ? builder.CreateICmpUGT(builder.CreateSub(stop, index), step)
                            : builder.CreateICmpSLT(nextIndex, stop);
  arguments.addIncoming(builder, next);
  results.addIncoming(builder, next);
  index->addIncoming(start, before);
  index->addIncoming(nextIndex, builder.GetInsertBlock());
  builder.CreateCondBr(goesOn, loop, after);

  continueIn(builder, after);
  return results.take(builder);
}

void emit(Emitter &emitter, mlir::scf::ForOp op) {
  LateWork late(emitter, op);
  Values initial = emitter.registersOfAll(op.getInitArgs());
  size_t own = initial.size();
  auto body = [&](llvm::Value *index, ValuesRef carried) {
    Values arguments = {index};
    llvm::append_range(arguments, carried.take_front(own));
    llvm::SaveAndRestore outer(emitter.lateWork, Values(carried.drop_front(own)));
    Values yielded = emitter.emitBlock(*op.getBody(), arguments);
    yielded.append(emitter.lateWork);
    return yielded;
  };
  llvm::append_range(initial, late.initial());
  Builder &builder = emitter.builder;
  llvm::Value *start = emitter.get(op.getLowerBound());
  llvm::Value *stop = emitter.get(op.getUpperBound());
  llvm::Value *step = emitter.get(op.getStep());
  if (late.peelsFirstIteration()) {
    initial = body(start, initial);
    start = builder.CreateSelect(builder.CreateICmpUGT(builder.CreateSub(stop, start), step),
                                 builder.CreateAdd(start, step), stop);
  }
  Formulas::Hoisting hoisting(emitter.formulas(), op);
  Values results = emitter.emitLoop(start, stop, step, initial, body);
  emitter.defineAll(op.getResults(), ValuesRef(results).take_front(own));
  late.finish(ValuesRef(results).drop_front(own));
}

void emit(Emitter &emitter, mlir::scf::IfOp op) {
  auto then = [&] { return emitter.emitBlock(*op.thenBlock(), {}); };
  auto otherwise = [&] {
    // The constants of an empty arm would be set before the branch, and so on both ways.
    if (op.elseBlock() && op.elseBlock()->without_terminator().empty() &&
        llvm::any_of(op.elseYield().getOperands(),
                     [](mlir::Value each) { return tile::isBlock(each) && formulaOf(each); }))
      pinOrder(emitter.builder);
    return op.elseBlock() ? emitter.emitBlock(*op.elseBlock(), {}) : Values();
  };
  emitter.defineAll(op.getResults(),
                    emitter.emitIf(emitter.get(op.getCondition()), then, otherwise));
}

void emit(Emitter &emitter, mlir::scf::WhileOp op) {
  Builder &builder = emitter.builder;
  llvm::BasicBlock *test = newBlock(builder, "while");
  llvm::BasicBlock *body = newBlock(builder, "body");
  llvm::BasicBlock *after = newBlock(builder, "after");
  Merge carried;
  carried.addIncoming(builder, emitter.registersOfAll(op.getInits()));
  builder.CreateBr(test);

  continueIn(builder, test);
  Values tested = emitter.emitBlock(*op.getBeforeBody(), carried.take(builder));
  ValuesRef passed = ValuesRef(tested).drop_front();
  builder.CreateCondBr(tested.front(), body, after);

  continueIn(builder, body);
  carried.addIncoming(builder, emitter.emitBlock(*op.getAfterBody(), passed));
  builder.CreateBr(test);

  continueIn(builder, after);
  emitter.defineAll(op.getResults(), passed);
}

} // namespace tilewright::lowering
