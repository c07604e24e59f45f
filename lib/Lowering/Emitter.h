// Writes the code of one thread. A block becomes one LLVM value for each register of its layout,
// and a scalar becomes one value. Each family of operations has a file and a few `emit` overloads,
// which `Operations.h` lists.

#pragma once

#include "Ptx.h"
#include "Threads.h"
#include "tilewright/Dialect/Blocks.h"
#include "tilewright/Support/Options.h"

#include <memory>

namespace tilewright {
class AliasAnalysis;
class StrideAnalysis;
} // namespace tilewright

namespace tilewright::lowering {

class Formulas;
class Rings;
class SourceLines;

/// Past this many values for each thread to compute, NVIDIA's assembler takes minutes.
constexpr uint64_t kMaxValues = 150'000;

struct TooManyValues : std::exception {};

class Emitter {
public:
  Emitter(mlir::func::FuncOp kernel, const Options &options, const LaunchPlan &plan,
          llvm::Function &function, Builder &builder);
  ~Emitter();

  Builder &builder;
  const Options &options;
  const LaunchPlan &plan;
  Threads threads;
  /// What the last iteration's dot has left for this one. See `LateWork`.
  Values lateWork;

  llvm::Module &module() const { return *function.getParent(); }
  const Tuning &tuning() const { return options.gpu.tuning(); }
  Formulas &formulas() const { return *formulaEvaluator; }
  Rings &rings() const { return *ringStates; }
  const StrideAnalysis &strideInfo() const { return *strideAnalysis; }
  /// Whether nothing changes what `pointer` leads to while the kernel runs.
  bool isReadOnly(mlir::Value pointer) const;
  AliasAnalysis &aliases() const { return *aliasAnalysis; }
  /// One of the launch plan's.
  llvm::Value *parameter(Parameter::Kind kind, unsigned index = 0) const;
  /// The address of the launch plan's tensor map number `index`.
  llvm::Value *tensorMap(unsigned index) const {
    return parameter(Parameter::Kind::TensorMap, index);
  }
  /// The address of the launch's workspace, which may be null.
  llvm::Value *workspace() const { return parameter(Parameter::Kind::Workspace); }

  //===--- Values ---------------------------------------------------------------------------===//

  /// Every register of a block that has a layout, or the one value of a scalar.
  Values registers(mlir::Value value);
  /// One register. A converted formula is worked out here and now, and for this register alone.
  llvm::Value *get(mlir::Value value, unsigned reg = 0);
  void define(mlir::Value value, Values registers);
  /// The same for several values, whose registers follow each other.
  Values registersOfAll(mlir::ValueRange values);
  void defineAll(mlir::ValueRange values, ValuesRef registers);

  /// The layout of a block. For a scalar, that of one element which every thread holds.
  Layout layout(mlir::Value value) const;
  /// The index of this thread's register 0.
  llvm::Value *threadIndex(const Layout &layout);
  /// Whether this thread is the first of those that hold copies of the same elements.
  llvm::Value *isOwner(const Layout &layout);
  /// The shared memory that was set aside for an operation.
  llvm::Value *sharedMemory(mlir::Operation *op);

  //===--- Control --------------------------------------------------------------------------===//

  /// Emits a block's operations for the given arguments, and returns the registers of all that its
  /// terminator yields. A block, such as a combiner, may be emitted any number of times.
  Values emitBlock(mlir::Block &block, ValuesRef arguments);

  using Arm = llvm::function_ref<Values()>;
  enum class Odds : uint8_t { Even, Likely };
  /// `condition ? then() : otherwise()`.
  Values emitIf(llvm::Value *condition, Arm then, Arm otherwise, Odds odds = Odds::Even);
  void emitIf(llvm::Value *condition, llvm::function_ref<void()> then);

  using LoopBody = llvm::function_ref<Values(llvm::Value *index, ValuesRef carried)>;
  /// `for (index = start; index < stop; index += step) carried = body(index, carried)`, signed.
  Values emitLoop(llvm::Value *start, llvm::Value *stop, llvm::Value *step, ValuesRef carried,
                  LoopBody body);

  /// The same for the number of each set bit of an `i32`, which may differ between threads.
  Values emitForEachBit(llvm::Value *bits, ValuesRef carried, LoopBody body);

  /// Counts the values that the IR does not show: elements of formulas, and scalars in combiners.
  /// Throws `TooManyValues` past the limit.
  void countValues(uint64_t count);

  /// What is emitted from now on gets the operation's line.
  void attributeTo(mlir::Operation *op);

  /// Reports something that the user must change, and makes the compilation fail.
  void fail(mlir::Operation *op, const llvm::Twine &message);
  bool failed() const { return hasFailed; }

private:
  void emitOperation(mlir::Operation *op);

  mlir::func::FuncOp kernel;
  llvm::Function &function;
  llvm::DenseMap<mlir::Value, Values> definitions;
  std::unique_ptr<AliasAnalysis> aliasAnalysis;
  std::unique_ptr<StrideAnalysis> strideAnalysis;
  std::unique_ptr<Formulas> formulaEvaluator;
  std::unique_ptr<Rings> ringStates;
  std::unique_ptr<SourceLines> sourceLines;
  uint64_t countedValues = 0;
  bool hasFailed = false;
};

} // namespace tilewright::lowering
