#include "AssemblerFaults.h"

#include "tilewright/Support/Gpu.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/Analysis/LoopInfo.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/IntrinsicsNVPTX.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Regex.h"

using namespace llvm;

namespace tilewright {
namespace {

/// The operands after the last descriptor, if the instruction is a `wgmma`.
MutableArrayRef<Use> wordsOfWgmma(Instruction &instruction) {
  auto *call = dyn_cast<CallInst>(&instruction);
  auto *assembly = call ? dyn_cast<InlineAsm>(call->getCalledOperand()) : nullptr;
  if (!assembly || !assembly->getAsmString().contains("wgmma.mma_async"))
    return {};
  Use *first = call->arg_end();
  while (first != call->arg_begin() && first[-1]->getType()->isIntegerTy(32))
    --first;
  return {first, call->arg_end()};
}

/// Whether the value surely cannot be worked out before the loop.
bool changesIn(const Loop &loop, Value *value, SmallPtrSetImpl<Value *> &seen) {
  auto *instruction = dyn_cast<Instruction>(value);
  if (!instruction || !loop.contains(instruction) || !seen.insert(value).second)
    return false;
  if (instruction->mayReadOrWriteMemory() ||
      (isa<PHINode>(instruction) && instruction->getParent() == loop.getHeader()))
    return true;
  return any_of(instruction->operands(),
                [&](Value *operand) { return changesIn(loop, operand, seen); });
}

} // namespace

PreservedAnalyses RefreshWgmmaOperands::run(Function &function, FunctionAnalysisManager &analyses) {
  for (BasicBlock &block : function) {
    const Loop *loop = analyses.getResult<LoopAnalysis>(function).getLoopFor(&block);
    for (Instruction &instruction : block) {
      for (Use &word : loop ? wordsOfWgmma(instruction) : MutableArrayRef<Use>()) {
        if (SmallPtrSet<Value *, 8> seen; changesIn(*loop, word, seen))
          continue;
        IRBuilder<> builder(&instruction);
        word.set(builder.CreateIntrinsic(
            Intrinsic::nvvm_shfl_sync_bfly_i32,
            {builder.getInt32(~0U), word, builder.getInt32(0), builder.getInt32(kWarpSize - 1)}));
      }
    }
  }
  return PreservedAnalyses::allInSet<CFGAnalyses>();
}

PreservedAnalyses WidenBooleanPhis::run(Function &function, FunctionAnalysisManager &) {
  IRBuilder<> builder(function.getContext());
  MapVector<PHINode *, PHINode *> widened;
  for (BasicBlock &block : function)
    for (PHINode &phi : block.phis())
      if (phi.getType()->isIntegerTy(1)) {
        builder.SetInsertPoint(&phi);
        widened[&phi] = builder.CreatePHI(builder.getInt32Ty(), phi.getNumIncomingValues());
      }

  for (auto [narrow, wide] : widened)
    for (auto [value, from] : zip(narrow->incoming_values(), narrow->blocks())) {
      // Several edges from one block must bring the same value.
      int earlier = wide->getBasicBlockIndex(from);
      Value *word =
          earlier >= 0 ? wide->getIncomingValue(earlier) : widened.lookup(dyn_cast<PHINode>(value));
      builder.SetInsertPoint(from->getTerminator());
      wide->addIncoming(word ? word : builder.CreateZExt(value, wide->getType()), from);
    }
  for (auto [narrow, wide] : widened) {
    builder.SetInsertPoint(wide->getParent()->getFirstInsertionPt());
    narrow->replaceAllUsesWith(builder.CreateIsNotNull(wide));
    narrow->eraseFromParent();
  }
  return widened.empty() ? PreservedAnalyses::all() : PreservedAnalyses::none();
}

std::optional<std::string> safeFormOf(StringRef line) {
  SmallVector<StringRef> parts;
  // Up to CUDA 13.4 at least, `high(x * a) * b` in a loop becomes `x * high(a * b)` if a `mov`
  // takes the high half. The second form is for PTX 7.0, which has no `_`.
  static const Regex kHighHalf("^\t(mov.b64 \t[{]_|[{] .reg .b32 tmp; mov.b64 [{]tmp), "
                               "(%r[0-9]+)}, (%rd[0-9]+);( })?$");
  if (line.contains("mov.b64") && kHighHalf.match(line, &parts))
    return formatv("\t{{ .reg .b64 high; shr.u64 high, {0}, 32; cvt.u32.u64 {1}, high; }", parts[3],
                   parts[2]);

  // Up to CUDA 13.0 at least, `(-x >> k) + y` becomes `y - (x >> k)` if `x` is half of 64 bits,
  // and the negation of the least 16-bit integer does not wrap.
  static const Regex kNegation("^\tneg.s(16|32) \t(%rs?[0-9]+), (%rs?[0-9]+);$");
  if (line.starts_with("\tneg.s") && kNegation.match(line, &parts))
    return formatv("\t{{ .reg .b{0} bits; not.b{0} bits, {2}; add.s{0} {1}, bits, 1; }", parts[1],
                   parts[2], parts[3]);

  // Up to CUDA 13.0 at least, a signed `min(min(a, -b), c)` loses the negation, even one that only
  // the assembler's own algebra made. It folds nothing through 64 bits, and then drops the detour.
  static const Regex kExtreme("^\t(min|max)[.]s(16|32) \t(%rs?[0-9]+), ([^,]+), ([^,]+);$");
  if ((line.starts_with("\tmin.s") || line.starts_with("\tmax.s")) && kExtreme.match(line, &parts))
    return formatv(
        "\t{{ .reg .b64 wide; .reg .b{1} x, y; "
        "cvt.u64.u{1} wide, {3}; cvt.u{1}.u64 x, wide; {4} {0}.s{1} {2}, x, y; }",
        parts[1], parts[2], parts[3], parts[4],
        parts[5].starts_with("%")
            ? formatv("cvt.u64.u{0} wide, {1}; cvt.u{0}.u64 y, wide;", parts[2], parts[5]).str()
            : formatv("mov.b{0} y, {1};", parts[2], parts[5]).str());

  // Up to CUDA 13.0 at least, `abs(x) < 0` becomes false, though the least integer is its own
  // `abs`. The same detour hides a narrow result. A wide one would have become a selection anyway.
  static const Regex kMagnitude("^\tabs[.]s(16|32|64) \t(%r[sd]?[0-9]+), ([^,]+);$");
  if (line.starts_with("\tabs.s") && kMagnitude.match(line, &parts))
    return formatv(parts[1] == "64"
                       ? "\t{{ .reg .pred below; .reg .b{0} y; setp.lt.s{0} below, {2}, 0; "
                         "neg.s{0} y, {2}; selp.b{0} {1}, y, {2}, below; }"
                       : "\t{{ .reg .b64 wide; .reg .b{0} y; "
                         "abs.s{0} y, {2}; cvt.u64.u{0} wide, y; cvt.u{0}.u64 {1}, wide; }",
                   parts[1], parts[2], parts[3]);
  return std::nullopt;
}

} // namespace tilewright
