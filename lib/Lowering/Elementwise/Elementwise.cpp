// Operations on one element of each operand. No value of the user's makes poison: where LLVM leaves
// a result undefined, it is what the PTX instruction gives.

#include "Arithmetic.h"
#include "Operations.h"

#include "llvm/ADT/TypeSwitch.h"
#include "llvm/IR/IntrinsicsNVPTX.h"

#include <map>

namespace tilewright::lowering {
namespace {

using llvm::Instruction;
using llvm::Value;
namespace arith = mlir::arith;
namespace math = mlir::math;
namespace intrinsic = llvm::Intrinsic;

/// An amount of the width or more shifts everything out.
Value *shift(Builder &builder, Instruction::BinaryOps opcode, Value *value, Value *amount) {
  llvm::Type *type = value->getType();
  Value *most = llvm::ConstantInt::get(type, type->getIntegerBitWidth() - 1);
  Value *isOversized = builder.CreateICmpUGT(amount, most);
  if (opcode == Instruction::AShr)
    return builder.CreateAShr(value, builder.CreateSelect(isOversized, most, amount));
  return builder.CreateSelect(isOversized, llvm::ConstantInt::get(type, 0),
                              builder.CreateBinOp(opcode, value, amount));
}

llvm::CmpInst::Predicate lowerPredicate(arith::CmpIPredicate predicate) {
  using enum llvm::CmpInst::Predicate;
  constexpr std::array kPredicates = {ICMP_EQ,  ICMP_NE,  ICMP_SLT, ICMP_SLE, ICMP_SGT,
                                      ICMP_SGE, ICMP_ULT, ICMP_ULE, ICMP_UGT, ICMP_UGE};
  return kPredicates[static_cast<size_t>(predicate)];
}

llvm::CmpInst::Predicate lowerPredicate(arith::CmpFPredicate predicate) {
  using enum llvm::CmpInst::Predicate;
  constexpr std::array kPredicates = {FCMP_FALSE, FCMP_OEQ, FCMP_OGT, FCMP_OGE, FCMP_OLT, FCMP_OLE,
                                      FCMP_ONE,   FCMP_ORD, FCMP_UEQ, FCMP_UGT, FCMP_UGE, FCMP_ULT,
                                      FCMP_ULE,   FCMP_UNE, FCMP_UNO, FCMP_TRUE};
  return kPredicates[static_cast<size_t>(predicate)];
}

using Cases = llvm::TypeSwitch<mlir::Operation *, Value *>;

/// Whether the kernel also takes the other half of the same product of two words, as Philox does.
template <typename Other>
bool hasOtherHalf(mlir::Operation *product) {
  auto isSame = [](mlir::Value a, mlir::Value b) {
    auto source = [](mlir::Value value) {
      auto convert = value.getDefiningOp<tile::ConvertOp>();
      return convert ? convert.getSource() : value;
    };
    return source(a) == source(b);
  };
  mlir::Value a = product->getOperand(0);
  mlir::Value b = product->getOperand(1);
  return tile::elementTypeOf(a).isInteger(32) && llvm::any_of(a.getUsers(), [&](auto *user) {
           return isa<Other>(user) && isSame(user->getOperand(user->getOperand(0) == a), b);
         });
}

Value *emitIntegerArithmetic(Emitter &emitter, mlir::Operation *op, ValuesRef x) {
  Builder &builder = emitter.builder;
  auto binary = [&](Instruction::BinaryOps opcode) {
    return [&, opcode](auto) { return builder.CreateBinOp(opcode, x[0], x[1]); };
  };
  auto shifting = [&](Instruction::BinaryOps opcode) {
    return [&, opcode](auto) { return shift(builder, opcode, x[0], x[1]); };
  };
  auto dividing = [&](Instruction::BinaryOps opcode) {
    return [&, opcode](auto) { return emitDivision(emitter, op, opcode, x); };
  };
  auto pickFirstIf = [&](llvm::CmpInst::Predicate predicate) {
    return [&, predicate](auto) {
      return builder.CreateSelect(builder.CreateICmp(predicate, x[0], x[1]), x[0], x[1]);
    };
  };
  return Cases(op)
      .Case<arith::AddIOp>(binary(Instruction::Add))
      .Case<arith::SubIOp>(binary(Instruction::Sub))
      .Case([&](arith::MulIOp) {
        return hasOtherHalf<tile::MulHighOp>(op) ? multiplyWide(builder, x[0], x[1])[0]
                                                 : builder.CreateMul(x[0], x[1]);
      })
      .Case<arith::AndIOp>(binary(Instruction::And))
      .Case<arith::OrIOp>(binary(Instruction::Or))
      .Case<arith::XOrIOp>(binary(Instruction::Xor))
      .Case<arith::ShLIOp>(shifting(Instruction::Shl))
      .Case<arith::ShRUIOp>(shifting(Instruction::LShr))
      .Case<arith::ShRSIOp>(shifting(Instruction::AShr))
      .Case<arith::DivSIOp>(dividing(Instruction::SDiv))
      .Case<arith::DivUIOp>(dividing(Instruction::UDiv))
      .Case<arith::RemSIOp>(dividing(Instruction::SRem))
      .Case<arith::RemUIOp>(dividing(Instruction::URem))
      .Case<arith::MaxSIOp>(pickFirstIf(llvm::CmpInst::ICMP_SGT))
      .Case<arith::MaxUIOp>(pickFirstIf(llvm::CmpInst::ICMP_UGT))
      .Case<arith::MinSIOp>(pickFirstIf(llvm::CmpInst::ICMP_SLT))
      .Case<arith::MinUIOp>(pickFirstIf(llvm::CmpInst::ICMP_ULT))
      .Case([&](arith::CmpIOp compare) {
        return builder.CreateICmp(lowerPredicate(compare.getPredicate()), x[0], x[1]);
      })
      .Case([&](tile::MulHighOp) {
        return hasOtherHalf<arith::MulIOp>(op) ? multiplyWide(builder, x[0], x[1])[1]
                                               : multiplyHigh(builder, x[0], x[1]);
      })
      .Case([&](math::AbsIOp) {
        return builder.CreateBinaryIntrinsic(intrinsic::abs, x[0], builder.getFalse());
      })
      .Default(nullptr);
}

/// The float operations that are one exact instruction. They take pairs too.
Value *emitFloatArithmetic(Builder &builder, mlir::Operation *op, ValuesRef x) {
  auto binary = [&](Instruction::BinaryOps opcode) {
    return [&, opcode](auto) { return builder.CreateBinOp(opcode, x[0], x[1]); };
  };
  auto call = [&](intrinsic::ID id) {
    return [&, id](auto) { return builder.CreateIntrinsic(x[0]->getType(), id, x); };
  };
  return Cases(op)
      .Case<arith::AddFOp>(binary(Instruction::FAdd))
      .Case<arith::SubFOp>(binary(Instruction::FSub))
      .Case<arith::MulFOp>(binary(Instruction::FMul))
      .Case<arith::MaxNumFOp>(call(intrinsic::maxnum))
      .Case<arith::MinNumFOp>(call(intrinsic::minnum))
      .Case<arith::MaximumFOp>(call(intrinsic::maximum))
      .Case<arith::MinimumFOp>(call(intrinsic::minimum))
      .Case<math::AbsFOp>(call(intrinsic::fabs))
      .Case<math::CopySignOp>(call(intrinsic::copysign))
      .Case<math::FmaOp>(call(intrinsic::fma))
      .Case([&](arith::NegFOp) { return builder.CreateFNeg(x[0]); })
      .Case([&](arith::CmpFOp compare) {
        return builder.CreateFCmp(lowerPredicate(compare.getPredicate()), x[0], x[1]);
      })
      .Default(nullptr);
}

Value *emitCast(Emitter &emitter, mlir::Operation *op, Value *source) {
  Builder &builder = emitter.builder;
  mlir::Type from = tile::elementTypeOf(op->getOperand(0));
  mlir::Type to = tile::elementTypeOf(op->getResult(0));
  llvm::Type *type = lowerType(builder, to);
  return Cases(op)
      .Case([&](arith::ExtSIOp) { return builder.CreateSExt(source, type); })
      .Case([&](arith::ExtUIOp) { return builder.CreateZExt(source, type); })
      .Case([&](arith::TruncIOp) { return builder.CreateTrunc(source, type); })
      .Case<arith::BitcastOp, tile::CastPointerOp>(
          [&](auto) { return builder.CreateBitOrPointerCast(source, type); })
      .Case<arith::ExtFOp, arith::TruncFOp>(
          [&](auto) { return castFloat(emitter, source, from, to); })
      .Case([&](tile::CastFloatOp cast) {
        return castFloat(emitter, source, from, to, cast.getRounding());
      })
      .Case<arith::SIToFPOp, arith::UIToFPOp>(
          [&](auto) { return integerToFloat(emitter, source, isa<arith::SIToFPOp>(op), to); })
      .Case<arith::FPToSIOp, arith::FPToUIOp>([&](auto) {
        return floatToInteger(emitter, source, from, type, isa<arith::FPToSIOp>(op));
      })
      .Default(nullptr);
}

Value *emitOther(Emitter &emitter, mlir::Operation *op, ValuesRef x) {
  Builder &builder = emitter.builder;
  return Cases(op)
      .Case([&](arith::SelectOp) { return builder.CreateSelect(x[0], x[1], x[2]); })
      .Case([&](tile::PromiseOp) { return x[0]; })
      .Case([&](tile::CycleOp cycle) { return builder.CreateAnd(x[0], cycle.getPeriod() - 1); })
      .Case([&](tile::WrapNegativeOp) {
        return builder.CreateSelect(builder.CreateIsNeg(x[0]),
                                    divide(builder, Instruction::SRem, x[0], x[1]), x[0]);
      })
      .Case([&](tile::AddPointerOp add) {
        Value *bytes = builder.CreateMul(builder.CreateSExt(x[1], builder.getInt64Ty()),
                                         builder.getInt64(tile::pointeeBytesOf(add.getBase())));
        return addBytes(builder, x[0], bytes);
      })
      .Case([&](tile::LibdeviceOp call) {
        llvm::Type *type = lowerType(builder, tile::elementTypeOf(call.getResult()));
        return callLibdevice(emitter, call.getSymbol(), type, x);
      })
      .Default([&](auto) { return emitFloatFunction(emitter, op, x); });
}

/// The distinct lists of operands among a block's registers, so that each is worked on once.
struct DistinctOperands {
  /// Registers that differ only in the index bit `pairBit` give lists that follow each other.
  DistinctOperands(Emitter &emitter, mlir::Operation *op, uint32_t pairBit = 0) {
    auto operands = llvm::map_to_vector(
        op->getOperands(), [&](mlir::Value operand) { return emitter.registers(operand); });
    Layout layout = emitter.layout(op->getResult(0));
    std::vector<uint32_t> bits = splitBits(layout.numRegisters() - 1);
    if (auto pair = llvm::find(bits, layout.registerOf(pairBit)); pair != bits.end())
      std::rotate(bits.begin(), pair, pair + 1);
    LinearMap order(bits);
    std::map<Values, unsigned> numbers;
    listOfRegister.resize(layout.numRegisters());
    for (unsigned reg : llvm::map_range(llvm::seq(layout.numRegisters()), order)) {
      Values list;
      for (const Values &operand : operands)
        list.push_back(operand[operand.size() == 1 ? 0 : reg]);
      auto [entry, isNew] = numbers.try_emplace(list, lists.size());
      if (isNew)
        lists.push_back(std::move(list));
      listOfRegister[reg] = entry->second;
    }
  }

  /// From one result for each list to one for each register.
  Values spread(ValuesRef results) const {
    return llvm::map_to_vector<8>(listOfRegister, [&](unsigned list) { return results[list]; });
  }

  std::vector<Values> lists;
  std::vector<unsigned> listOfRegister;
};

bool isNarrowFloat(mlir::Value value) {
  auto type = dyn_cast<mlir::FloatType>(tile::elementTypeOf(value));
  return type && type.getWidth() <= 16;
}

bool worksOnPairs(mlir::Operation *op) {
  if (isa<tile::CastFloatOp, arith::ExtFOp, arith::TruncFOp, arith::SIToFPOp, arith::UIToFPOp>(op))
    return isNarrowFloat(op->getOperand(0)) || isNarrowFloat(op->getResult(0));
  return isa<arith::AddFOp, arith::SubFOp, arith::MulFOp, arith::NegFOp, arith::MaxNumFOp,
             arith::MinNumFOp, arith::MaximumFOp, arith::MinimumFOp, math::AbsFOp, math::FmaOp>(
             op) &&
         isNarrowFloat(op->getResult(0));
}

Values emitPair(Emitter &emitter, mlir::Operation *op, ValuesRef first, ValuesRef second) {
  Values pairs;
  for (auto [low, high] : llvm::zip(first, second))
    pairs.push_back(packVector(emitter.builder, {low, high}));
  return unpackVector(emitter.builder, emitElement(emitter, op, pairs));
}

} // namespace

bool isElementwise(mlir::Operation *op) {
  if (isa<arith::ArithDialect, math::MathDialect>(op->getDialect()))
    return op->getNumResults() == 1 && !isa<arith::ConstantOp>(op);
  return isa<tile::AddPointerOp, tile::CastPointerOp, tile::CastFloatOp, tile::MulHighOp,
             tile::LibdeviceOp, tile::PromiseOp, tile::CycleOp, tile::WrapNegativeOp>(op);
}

uint32_t pairBitOf(mlir::Value block) {
  if (!tile::isBlock(block) || !block.hasOneUse())
    return 0;
  mlir::OpOperand &use = *block.use_begin();
  mlir::Operation *user = use.getOwner();
  Shape shape = tile::shapeOf(block);
  if (isa<tile::MmaOp>(user) && use.getOperandNumber() < 2)
    return along(shape, shape.size() - 1 - use.getOperandNumber(), 1);
  if (std::optional<LinearMap> sourceIndex = tile::sourceIndexMap(user))
    return (*sourceIndex)(pairBitOf(user->getResult(0)));
  return isElementwise(user) ? pairBitOf(user->getResult(0)) : 0;
}

Value *emitElement(Emitter &emitter, mlir::Operation *op, ValuesRef operands) {
  if (Value *result = emitIntegerArithmetic(emitter, op, operands))
    return result;
  if (Value *result = emitFloatArithmetic(emitter.builder, op, operands))
    return result;
  if (Value *result = operands.size() == 1 ? emitCast(emitter, op, operands[0]) : nullptr)
    return result;
  if (Value *result = emitOther(emitter, op, operands))
    return result;
  if (!emitter.failed())
    emitter.fail(op, op->getName().getStringRef() + " is not an operation of the language");
  return llvm::PoisonValue::get(lowerType(emitter.builder, tile::elementTypeOf(op->getResult(0))));
}

void emitElementwise(Emitter &emitter, mlir::Operation *op) {
  if (emitShiftsWithinBytes(emitter, op))
    return;
  DistinctOperands distinct(emitter, op, worksOnPairs(op) ? pairBitOf(op->getResult(0)) : 0);
  llvm::ArrayRef<Values> rest = distinct.lists;
  Values results;
  if (worksOnPairs(op))
    for (; rest.size() >= 2; rest = rest.drop_front(2))
      results.append(emitPair(emitter, op, rest[0], rest[1]));
  for (const Values &list : rest)
    results.push_back(emitElement(emitter, op, list));
  emitter.define(op->getResult(0), distinct.spread(results));
}

llvm::Constant *lowerConstant(Builder &builder, mlir::Attribute scalar) {
  if (auto integer = dyn_cast<mlir::IntegerAttr>(scalar))
    return builder.getInt(integer.getValue());
  auto number = cast<mlir::FloatAttr>(scalar);
  return llvm::ConstantExpr::getBitCast(builder.getInt(number.getValue().bitcastToAPInt()),
                                        lowerType(builder, number.getType()));
}

void emit(Emitter &emitter, tile::MapOp op) {
  if (op.getResults().empty())
    return;
  DistinctOperands distinct(emitter, op);
  llvm::SmallVector<Values> results(op.getNumResults());
  for (const Values &list : distinct.lists)
    for (auto [result, element] : llvm::zip(results, emitter.emitBlock(op.getBody().front(), list)))
      result.push_back(element);
  for (auto [value, result] : llvm::zip(op.getResults(), results))
    emitter.define(value, distinct.spread(result));
}

} // namespace tilewright::lowering
