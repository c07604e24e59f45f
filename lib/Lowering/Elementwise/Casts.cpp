// Conversions to and from floats. Every narrow float widens exactly, so a cast goes through `f32`.

#include "Arithmetic.h"

#include "llvm/IR/IntrinsicsNVPTX.h"

#include <cmath>

namespace tilewright::lowering {
namespace {

using llvm::Value;
using tile::Rounding;
namespace intrinsic = llvm::Intrinsic;

constexpr unsigned kSingleMantissaBits = 23;
constexpr unsigned kSingleBias = 127;

struct Fp8Format {
  unsigned mantissaBits;
  unsigned bias;
  float largest;
  intrinsic::ID fromSingles;
  intrinsic::ID toHalves;
};
constexpr Fp8Format kE4M3 = {3, 7, 448, intrinsic::nvvm_ff_to_e4m3x2_rn,
                             intrinsic::nvvm_e4m3x2_to_f16x2_rn};
constexpr Fp8Format kE5M2 = {2, 15, 57344, intrinsic::nvvm_ff_to_e5m2x2_rn,
                             intrinsic::nvvm_e5m2x2_to_f16x2_rn};

const Fp8Format *fp8Format(mlir::Type type) {
  if (isa<mlir::Float8E4M3FNType>(type))
    return &kE4M3;
  return isa<mlir::Float8E5M2Type>(type) ? &kE5M2 : nullptr;
}

bool isPair(Value *value) { return value->getType()->isVectorTy(); }

/// `element`, or a pair of it if `value` is a pair.
llvm::Type *shapedLike(Value *value, llvm::Type *element) {
  return value->getType()->getWithNewType(element);
}

Value *forEachElement(Builder &builder, Value *value,
                      llvm::function_ref<Value *(Value *)> convert) {
  if (!isPair(value))
    return convert(value);
  return packVector(builder, llvm::map_to_vector(unpackVector(builder, value), convert));
}

/// Applies an instruction that exists only for pairs.
Value *asPair(Builder &builder, Value *value, llvm::function_ref<Value *(Value *)> convert) {
  if (isPair(value))
    return convert(value);
  return unpackVector(builder, convert(packVector(builder, {value, value})))[0];
}

/// Converts the two bytes of a 16-bit word.
Value *fp8ToHalvesInSoftware(Builder &builder, Value *bytes, const Fp8Format &format) {
  auto *halves = llvm::FixedVectorType::get(builder.getHalfTy(), 2);
  Value *upper = builder.CreateIntrinsic(intrinsic::nvvm_prmt,
                                         {builder.CreateZExt(bytes, builder.getInt32Ty()),
                                          builder.getInt32(0), builder.getInt32(0x1404)});
  if (&format == &kE5M2)
    return builder.CreateBitCast(upper, halves);
  // With its mantissa in place, the value is too small by the difference of the biases.
  Value *magnitude = builder.CreateAnd(builder.CreateLShr(upper, 1), 0x3f803f80);
  // Only a NaN has all its bits set, and so carries into the top bit of the exponent.
  Value *carry =
      builder.CreateAnd(builder.CreateAdd(magnitude, builder.getInt32(0x00800080)), 0x40004000);
  Value *placed = builder.CreateOr({magnitude, carry, builder.CreateAnd(upper, 0x80008000)});
  return builder.CreateFMul(builder.CreateBitCast(placed, halves),
                            llvm::ConstantFP::get(halves, 256));
}

Value *fp8ToHalf(Emitter &emitter, Value *value, const Fp8Format &format) {
  Builder &builder = emitter.builder;
  return asPair(builder, value, [&](Value *pair) -> Value * {
    Value *bytes = packWords(builder, unpackVector(builder, pair))[0];
    if (!emitter.options.gpu.has(Feature::Fp8Conversions))
      return fp8ToHalvesInSoftware(builder, bytes, format);
    return builder.CreateIntrinsic(format.toHalves, {bytes});
  });
}

Value *singleToFp8InSoftware(Builder &builder, Value *value, const Fp8Format &format,
                             Rounding rounding) {
  Value *bits = builder.CreateBitCast(value, builder.getInt32Ty());
  Value *magnitude =
      builder.CreateBinaryIntrinsic(intrinsic::umin, builder.CreateAnd(bits, 0x7fffffff),
                                    builder.getInt32(std::bit_cast<uint32_t>(format.largest)));

  unsigned dropped = kSingleMantissaBits - format.mantissaBits;
  uint32_t rebias = (kSingleBias - format.bias) << kSingleMantissaBits;
  Value *normal = builder.CreateSub(magnitude, builder.getInt32(rebias));
  if (rounding == Rounding::Nearest) {
    Value *isOdd = builder.CreateAnd(builder.CreateLShr(normal, dropped), 1);
    Value *underHalf = builder.getInt32((1U << (dropped - 1)) - 1);
    normal = builder.CreateAdd(normal, builder.CreateAdd(isOdd, underHalf));
  }
  normal = builder.CreateLShr(normal, dropped);

  // A subnormal's code counts the smallest steps in it.
  double stepsInOne = std::exp2(format.bias - 1 + format.mantissaBits);
  Value *steps = builder.CreateFMul(builder.CreateBitCast(magnitude, value->getType()),
                                    llvm::ConstantFP::get(value->getType(), stepsInOne));
  Value *subnormal = builder.CreateIntrinsic(
      rounding == Rounding::Nearest ? intrinsic::nvvm_f2i_rn : intrinsic::nvvm_f2i_rz, {steps});

  Value *isSubnormal =
      builder.CreateICmpULT(magnitude, builder.getInt32(rebias + (1U << kSingleMantissaBits)));
  Value *code = builder.CreateOr(builder.CreateSelect(isSubnormal, subnormal, normal),
                                 builder.CreateAnd(builder.CreateLShr(bits, 24), 0x80));
  code = builder.CreateSelect(builder.CreateFCmpUNO(value, value), builder.getInt32(0x7f), code);
  return builder.CreateTrunc(code, builder.getInt8Ty());
}

Value *singleToFp8(Emitter &emitter, Value *value, const Fp8Format &format, Rounding rounding) {
  Builder &builder = emitter.builder;
  if (rounding != Rounding::Nearest || !emitter.options.gpu.has(Feature::Fp8Conversions))
    return forEachElement(builder, value, [&](Value *single) {
      return singleToFp8InSoftware(builder, single, format, rounding);
    });
  return asPair(builder, value, [&](Value *pair) {
    Values singles = unpackVector(builder, pair);
    Value *bits = builder.CreateIntrinsic(format.fromSingles, {singles[1], singles[0]});
    return packVector(builder, unpackWords(builder, bits, builder.getInt8Ty()));
  });
}

Value *singleToHalfTowardZero(Builder &builder, Value *value, llvm::Type *half) {
  Value *bits = nullptr;
  if (half->isHalfTy()) {
    bits =
        emitPtx(builder, "cvt.rz.f16.f32 $0, $1;", builder.getInt16Ty(), value, Effects::None)[0];
  } else {
    Value *upper = builder.CreateLShr(builder.CreateBitCast(value, builder.getInt32Ty()), 16);
    bits = builder.CreateSelect(builder.CreateFCmpUNO(value, value), builder.getInt16(0x7fff),
                                builder.CreateTrunc(upper, builder.getInt16Ty()));
  }
  return builder.CreateBitCast(bits, half);
}

/// Truncates, and with `sticky` marks an inexact result in its last bit ("round to odd"). A second
/// rounding to fewer bits then gives what one rounding would.
Value *truncateDouble(Builder &builder, Value *value, bool sticky) {
  Value *single = builder.CreateIntrinsic(intrinsic::nvvm_d2f_rz, {value});
  if (!sticky)
    return single;
  Value *isInexact = builder.CreateFCmpONE(builder.CreateFPExt(single, value->getType()), value);
  Value *bits = builder.CreateOr(builder.CreateBitCast(single, builder.getInt32Ty()),
                                 builder.CreateZExt(isInexact, builder.getInt32Ty()));
  return builder.CreateBitCast(bits, builder.getFloatTy());
}

/// One instruction for each half, without taking the word apart first.
Value *widenBfloatPair(Builder &builder, Value *pair) {
  Value *word = builder.CreateBitCast(pair, builder.getInt32Ty());
  Value *low = builder.CreateBitCast(builder.CreateShl(word, 16), builder.getFloatTy());
  Value *high = builder.CreateBitCast(builder.CreateAnd(word, 0xffff0000), builder.getFloatTy());
  return packVector(builder, {low, high});
}

} // namespace

Value *castFloat(Emitter &emitter, Value *value, mlir::Type from, mlir::Type to,
                 Rounding rounding) {
  Builder &builder = emitter.builder;
  if (from == to)
    return value;
  mlir::Type single = mlir::Float32Type::get(from.getContext());
  llvm::Type *result = shapedLike(value, lowerType(builder, to));
  bool isNearest = rounding == Rounding::Nearest;

  if (const Fp8Format *format = fp8Format(from))
    return castFloat(emitter, fp8ToHalf(emitter, value, *format),
                     mlir::Float16Type::get(from.getContext()), to, rounding);
  if (from.isF64()) {
    if (isNearest && to.isF32())
      return builder.CreateFPTrunc(value, result);
    Value *truncated = forEachElement(
        builder, value, [&](Value *wide) { return truncateDouble(builder, wide, isNearest); });
    return castFloat(emitter, truncated, single, to, rounding);
  }
  if (!from.isF32()) {
    Value *widened = from.isBF16() && isPair(value)
                         ? widenBfloatPair(builder, value)
                         : forEachElement(builder, value, [&](Value *half) {
                             return builder.CreateFPExt(half, builder.getFloatTy());
                           });
    return castFloat(emitter, widened, single, to, rounding);
  }

  if (to.isF64())
    return builder.CreateFPExt(value, result);
  if (const Fp8Format *format = fp8Format(to))
    return singleToFp8(emitter, value, *format, rounding);
  if (isNearest)
    return builder.CreateFPTrunc(value, result);
  return forEachElement(builder, value, [&](Value *element) {
    return singleToHalfTowardZero(builder, element, result->getScalarType());
  });
}

Value *integerToFloat(Emitter &emitter, Value *value, bool isSigned, mlir::Type to) {
  Builder &builder = emitter.builder;
  if (isPair(value) && (to.isF16() || (to.isBF16() && emitter.options.gpu.has(Feature::Mma))))
    if (Value *halves = smallIntegersToHalves(builder, value, isSigned, lowerType(builder, to)))
      return halves;
  mlir::Type wide = to.isF64() ? to : mlir::Float32Type::get(to.getContext());
  Value *converted = forEachElement(builder, value, [&](Value *integer) {
    return builder.CreateCast(isSigned ? llvm::Instruction::SIToFP : llvm::Instruction::UIToFP,
                              integer, lowerType(builder, wide));
  });
  return castFloat(emitter, converted, wide, to);
}

Value *floatToInteger(Emitter &emitter, Value *value, mlir::Type from, llvm::Type *to,
                      bool isSigned) {
  Builder &builder = emitter.builder;
  if (!from.isF64())
    value = castFloat(emitter, value, from, mlir::Float32Type::get(from.getContext()));
  // LLVM's own conversion is poison out of range. A byte is cut from a signed 16-bit result.
  unsigned bits = std::max(to->getIntegerBitWidth(), 16U);
  char sign = isSigned || bits > to->getIntegerBitWidth() ? 's' : 'u';
  std::string text =
      llvm::formatv("cvt.rzi.{0}{1}.f{2} $0, $1;", sign, bits, from.isF64() ? 64 : 32);
  return builder.CreateTrunc(
      emitPtx(builder, text, builder.getIntNTy(bits), value, Effects::None)[0], to);
}

} // namespace tilewright::lowering
