#include "tilewright/Analysis/Index/Affine.h"

#include "tilewright/Analysis/Index/IndexChains.h"
#include "tilewright/Dialect/Blocks.h"

#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;

namespace tilewright {
namespace {

/// Past these, arithmetic is no longer the addressing of a tile, and expanding it could explode.
constexpr unsigned kMaxDepth = 64;
constexpr unsigned kMaxTerms = 32;
constexpr unsigned kMaxLaunchDepth = 8;
constexpr unsigned kMaxStepBits = 24;

using Form = std::optional<AffineForm>;

Form sum(const Form &a, const Form &b, int64_t factorOfB) {
  if (!a || !b)
    return std::nullopt;
  AffineForm result{a->first + b->first * factorOfB, {}, a->edges, a->floors};
  result.edges.append(b->edges);
  result.floors.append(b->floors);
  for (auto [x, y] : llvm::zip_equal(a->steps, b->steps))
    result.steps.push_back(x + y * factorOfB);
  return result;
}

AffineForm scaled(AffineForm form, const Polynomial &factor) {
  form.first = form.first * factor;
  for (Polynomial &step : form.steps)
    step = step * factor;
  return form;
}

AffineForm rearranged(const AffineForm &source, const LinearMap &sourceIndex) {
  AffineForm result{source.first, {}, source.edges, source.floors};
  for (uint32_t image : sourceIndex)
    result.steps.push_back(image ? source.steps[bitsOf(image)] : Polynomial());
  return result;
}

AffineForm uniform(Polynomial value, Value shaped) {
  return {std::move(value), SmallVector<Polynomial>(tile::indexBitsOf(shaped))};
}

bool isUniform(const AffineForm &form) {
  return form.holdsEverywhere() &&
         llvm::all_of(form.steps, [](const Polynomial &step) { return step.isZero(); });
}

bool isSimple(const Polynomial &polynomial) {
  return polynomial.terms().size() <= kMaxTerms &&
         llvm::all_of(polynomial.terms(),
                      [](const auto &term) { return term.first.size() <= kMaxLaunchDepth; });
}

} // namespace

std::optional<Polynomial> AffineForm::strideAlong(Shape shape, unsigned axis) const {
  if (shape[axis] == 1)
    return Polynomial();
  const Polynomial &stride = steps[bitsOf(axisStride(shape, axis))];
  for (int64_t position = 2; position < shape[axis]; position *= 2)
    if (steps[bitsOf(along(shape, axis, position))] != stride * position)
      return std::nullopt;
  return stride;
}

Expression combine(Expression::Op op, Expression a, const Expression &b) {
  llvm::append_range(a.steps, b.steps);
  a.steps.push_back({op});
  return a;
}

std::optional<Clamp> Clamp::of(Operation *op) {
  if (isa_and_nonnull<arith::MinSIOp>(op)) {
    bool isSwapped = op->getOperand(0).getDefiningOp<tile::SplatOp>();
    return Clamp{op->getOperand(isSwapped), op->getOperand(!isSwapped), true};
  }
  auto select = dyn_cast_or_null<arith::SelectOp>(op);
  auto test = select ? select.getCondition().getDefiningOp<arith::CmpIOp>() : arith::CmpIOp();
  if (!test || test.getPredicate() != arith::CmpIPredicate::slt ||
      test.getLhs() != select.getTrueValue())
    return std::nullopt;
  return Clamp{test.getLhs(), test.getRhs(), false};
}

std::optional<Edge> AffineAnalysis::edgeOf(const Clamp &clamp) {
  Form index = formOf(clamp.index);
  Form bound = formOf(clamp.bound);
  int64_t size = tile::elementsOf(clamp.index);
  if (!index || !bound || !isUniform(*bound) || index->strideAlong({&size, 1}, 0) != Polynomial(1))
    return std::nullopt;
  std::optional<Spans> spans = spansOf(clamp.index, clamp.bound);
  if (!spans)
    return std::nullopt;
  return Edge{index->first, size, bound->first + Polynomial(clamp.isInclusive), *spans};
}

std::optional<Spans> AffineAnalysis::spansOf(Value a, Value b) {
  // Sums and products agree with unlimited bits modulo 2^width. So a wrap shows only where all of a
  // number is read: in the comparison, and wherever a sign is extended on the way to it.
  llvm::SetVector<Value> read;
  llvm::SetVector<Value> reached;
  for (Value side : {a, b}) {
    read.insert(side);
    reached.insert(side);
  }
  for (size_t next = 0; next < reached.size(); ++next) {
    Operation *op = reached[next].getDefiningOp();
    if (!op || unknowns.contains(reached[next]))
      continue;
    if (isa<arith::ExtSIOp, tile::AddPointerOp>(op))
      read.insert(op->getOperands().back());
    reached.insert_range(llvm::make_filter_range(op->getOperands(), mayBeIndex));
  }

  Spans spans;
  for (Value value : read) {
    Form form = formOf(value);
    if (!form)
      return std::nullopt;
    Span span{form->first, 0, 0, 8 * tile::elementBytesOf(value)};
    for (const Polynomial &step : form->steps) {
      int64_t distance = step.asConstant().value_or(INT64_MAX);
      if (!llvm::isInt<kMaxStepBits>(distance))
        return std::nullopt;
      (distance < 0 ? span.below : span.above) += distance;
    }
    bool isExact = span.width == 32 && strideInfo.of(value).isNonNegative();
    if (!isExact && mayWrap(span) && !llvm::is_contained(spans, span))
      spans.push_back(span);
  }
  return spans;
}

bool AffineAnalysis::mayWrap(const Span &span) const {
  uint64_t magnitude = 0;
  for (const auto &[factors, coefficient] : span.first.terms()) {
    uint64_t product = llvm::AbsoluteValue(coefficient);
    for (unsigned factor : factors) {
      unsigned width = 8 * tile::elementBytesOf(unknowns[factor]);
      product = llvm::SaturatingMultiply(
          product,
          std::min(strideInfo.of(unknowns[factor]).largestForSure(), uint64_t{1} << (width - 1)));
    }
    magnitude = llvm::SaturatingAdd(magnitude, product);
    // A scalar fits its own type, and so do the numbers up to the next multiple of its divisor.
    if (span.width == 32 && span.first.terms().size() == 1 && factors.size() == 1 &&
        coefficient == 1 && span.below == 0 &&
        std::cmp_less(span.above, divisorOf(span.first, Trust::Proofs)))
      return false;
  }
  return std::cmp_greater(magnitude, std::min(span.most(), -span.least()));
}

Form AffineAnalysis::formOf(Value value) {
  Form form = formWithinEdges(value);
  return form && form->holdsEverywhere() ? form : std::nullopt;
}

Form AffineAnalysis::formWithinEdges(Value value) {
  if (auto found = forms.find(value); found != forms.end())
    return found->second;
  if (!mayBeIndex(value))
    return std::nullopt;
  llvm::SaveAndRestore deeper(depth, depth + 1);
  Form form = depth < kMaxDepth ? derive(value) : std::nullopt;
  if (form && !(isSimple(form->first) && llvm::all_of(form->steps, isSimple) &&
                form->edges.size() + form->floors.size() <= kMaxTerms))
    form.reset();
  if (!form && !tile::isBlock(value)) {
    unknowns.insert(value);
    form = {Polynomial::unknown(llvm::find(unknowns, value) - unknowns.begin())};
  }
  return forms[value] = form;
}

Form AffineAnalysis::derive(Value value) {
  if (std::optional<int64_t> constant = tile::integerOf(value))
    return uniform(Polynomial(*constant), value);
  Operation *op = value.getDefiningOp();
  if (!op)
    return std::nullopt;
  auto operand = [&](unsigned number) { return formWithinEdges(op->getOperand(number)); };
  if (std::optional<Clamp> clamp = Clamp::of(op)) {
    std::optional<Edge> edge = edgeOf(*clamp);
    Form form = edge ? formOf(clamp->index) : std::nullopt;
    if (form && edge)
      form->edges = {*edge};
    return form;
  }
  if (std::optional<LinearMap> sourceIndex = tile::sourceIndexMap(op)) {
    Form source = operand(0);
    return source ? Form(rearranged(*source, *sourceIndex)) : std::nullopt;
  }
  return TypeSwitch<Operation *, Form>(op)
      .Case([&](tile::RangeOp) {
        AffineForm form;
        for (uint32_t bit : LinearMap::identity(tile::indexBitsOf(value)))
          form.steps.emplace_back(bit);
        return form;
      })
      .Case([&](tile::SplatOp) {
        Form source = operand(0);
        return source ? Form(uniform(source->first, value)) : std::nullopt;
      })
      .Case([&](tile::PromiseOp) -> Form {
        // Looking through a promise must not lose the alignment that it adds.
        Form source = operand(0);
        bool losesDivisor = source && !tile::isBlock(value) &&
                            divisorOf(source->first, Trust::Promises) <
                                strideInfo.trusting(Trust::Promises).of(value).divisor;
        return losesDivisor ? std::nullopt : source;
      })
      .Case<arith::ExtSIOp, tile::CastPointerOp, tile::GuessOp>([&](auto) { return operand(0); })
      .Case([&](tile::WrapNegativeOp wrap) {
        Form form = formOf(wrap.getIndex());
        if (form)
          form->floors = {form->first};
        return form;
      })
      .Case([&](arith::AddIOp) { return sum(operand(0), operand(1), 1); })
      .Case([&](arith::SubIOp) { return sum(operand(0), operand(1), -1); })
      .Case([&](tile::AddPointerOp) {
        return sum(operand(0), operand(1), tile::pointeeBytesOf(value));
      })
      .Case(
          [&](arith::MulIOp product) { return deriveProduct(product.getLhs(), product.getRhs()); })
      .Case([&](arith::ShLIOp shift) -> Form {
        std::optional<int64_t> amount = tile::integerOf(shift.getRhs());
        Form source = amount >= 0 && amount < 31 ? operand(0) : std::nullopt;
        return source && amount ? Form(scaled(*source, Polynomial(int64_t{1} << *amount))) : source;
      })
      .Case<arith::DivSIOp, arith::DivUIOp, arith::ShRSIOp, arith::ShRUIOp>([&](auto) -> Form {
        // Of `arange` alone, as in the rows of packed weights.
        Form source = tile::isBlock(value) ? formOf(op->getOperand(0)) : std::nullopt;
        StrideInfo known = strideInfo.trusting(Trust::Proofs).of(value);
        if (!source || !source->first.isZero() || known.presumed || known.pastSeam ||
            !known.isNonNegative() || llvm::is_contained(known.steps, std::nullopt))
          return std::nullopt;
        AffineForm form;
        for (std::optional<int64_t> step : known.steps)
          form.steps.emplace_back(step.value_or(0));
        return form;
      })
      .Default(std::nullopt);
}

Form AffineAnalysis::deriveProduct(Value a, Value b) {
  Form left = formWithinEdges(a);
  Form right = formWithinEdges(b);
  if (!left || !right)
    return std::nullopt;
  if (isUniform(*right))
    return scaled(*left, right->first);
  return isUniform(*left) ? Form(scaled(*right, left->first)) : std::nullopt;
}

MaskForm AffineAnalysis::maskFormOf(Value mask) {
  MaskForm form;
  addTerms(mask, tile::shapeOf(mask), LinearMap::identity(tile::indexBitsOf(mask)),
           /*isNegated=*/false, form);
  return form;
}

void AffineAnalysis::addTerms(Value mask, Shape shape, const LinearMap &index, bool isNegated,
                              MaskForm &form) {
  if (isNegated ? tile::isAllZero(mask) : tile::isAllTrue(mask))
    return;
  llvm::SaveAndRestore deeper(depth, depth + 1);
  Operation *op = mask.getDefiningOp();
  if (!op || depth >= kMaxDepth || form.bounds.size() + form.uniform.size() > kMaxTerms) {
    form.isComplete = false;
  } else if (auto splat = dyn_cast<tile::SplatOp>(op); splat && !isNegated) {
    form.uniform.push_back(splat.getSource());
  } else if (std::optional<LinearMap> sourceIndex = tile::sourceIndexMap(op)) {
    addTerms(op->getOperand(0), shape, index.then(*sourceIndex), isNegated, form);
  } else if (isNegated ? isa<arith::OrIOp>(op) : isa<arith::AndIOp>(op)) {
    for (Value operand : op->getOperands())
      addTerms(operand, shape, index, isNegated, form);
  } else if (isa<arith::XOrIOp>(op) && tile::isAllTrue(op->getOperand(1))) {
    addTerms(op->getOperand(0), shape, index, !isNegated, form);
  } else {
    auto compare = dyn_cast<arith::CmpIOp>(op);
    std::optional<Bound> bound = compare ? boundOf(compare, shape, index, isNegated) : std::nullopt;
    if (!bound) {
      form.isComplete = false;
      return;
    }
    auto *same = llvm::find_if(form.bounds, [&](const Bound &old) { return old.isLike(*bound); });
    if (same == form.bounds.end())
      form.bounds.push_back(*bound);
    else
      same->spans.append(bound->spans);
  }
}

std::optional<Bound> AffineAnalysis::boundOf(arith::CmpIOp compare, Shape shape,
                                             const LinearMap &index, bool isNegated) {
  using enum arith::CmpIPredicate;
  arith::CmpIPredicate predicate =
      isNegated ? arith::invertPredicate(compare.getPredicate()) : compare.getPredicate();
  Form difference = sum(formOf(compare.getLhs()), formOf(compare.getRhs()), -1);
  if (!difference || !llvm::is_contained({slt, sle, sgt, sge}, predicate))
    return std::nullopt;
  std::optional<Spans> spans = spansOf(compare.getLhs(), compare.getRhs());
  if (!spans)
    return std::nullopt;

  // Bring the comparison to `negative < 0`.
  AffineForm negative = rearranged(*difference, index);
  if (predicate == sgt || predicate == sge)
    negative = scaled(negative, Polynomial(-1));
  if (predicate == sle || predicate == sge)
    negative.first = negative.first - Polynomial(1);

  std::optional<Bound> bound;
  for (unsigned axis = 0; axis < shape.size(); ++axis) {
    std::optional<Polynomial> stride = negative.strideAlong(shape, axis);
    if (stride && stride->isZero())
      continue;
    if (!stride || bound)
      return std::nullopt;
    if (stride->asConstant() == 1)
      bound = {axis, true, negative.first * -1, *spans};
    else if (stride->asConstant() == -1)
      bound = {axis, false, negative.first + Polynomial(1), *spans};
    else
      return std::nullopt;
  }
  Form larger = formOf(predicate == slt || predicate == sle ? compare.getRhs() : compare.getLhs());
  if (bound && bound->isUpper && larger && isUniform(*larger))
    bound->end = larger->first + Polynomial(predicate == sle || predicate == sge);
  return bound;
}

uint64_t AffineAnalysis::divisorOf(const Polynomial &polynomial, Trust trust) const {
  const StrideAnalysis &known = strideInfo.trusting(trust);
  uint64_t result = StrideInfo::kMaxDivisor;
  for (const auto &[factors, coefficient] : polynomial.terms()) {
    uint64_t divisor = llvm::MinAlign(coefficient, StrideInfo::kMaxDivisor);
    for (unsigned factor : factors)
      divisor = std::min(divisor * known.of(unknowns[factor]).divisor, StrideInfo::kMaxDivisor);
    result = std::min(result, divisor);
  }
  return result;
}

Polynomial AffineAnalysis::knownAtLaunch(const Polynomial &polynomial) {
  return polynomial.termsOver(
      [&](unsigned number) { return expressionOf(unknowns[number], 0).has_value(); });
}

Polynomial knownBefore(Operation *scope, const Polynomial &polynomial, AffineAnalysis &affine) {
  return polynomial.termsOver([&](unsigned number) {
    return !scope->isAncestor(affine.unknown(number).getParentRegion()->getParentOp());
  });
}

Expression AffineAnalysis::expressionOf(const Polynomial &polynomial) {
  Expression total = constantExpression(0);
  for (const auto &[factors, coefficient] : polynomial.terms()) {
    Expression product = constantExpression(coefficient);
    for (unsigned factor : factors)
      product = combine(Expression::Op::Multiply, product,
                        expressionOf(unknowns[factor], 0).value_or(Expression()));
    total = combine(Expression::Op::Add, total, product);
  }
  total.simplify();
  return total;
}

std::optional<Expression> AffineAnalysis::expressionOf(Value scalar, unsigned depth) {
  using enum Expression::Op;
  if (!mayBeIndex(scalar) || depth > kMaxLaunchDepth)
    return std::nullopt;
  if (std::optional<int64_t> constant = tile::integerOf(scalar))
    return constantExpression(*constant);
  if (auto argument = dyn_cast<BlockArgument>(scalar)) {
    if (!isa<func::FuncOp>(argument.getOwner()->getParentOp()))
      return std::nullopt;
    return Expression{{{Argument, argument.getArgNumber()}}};
  }
  Operation *op = scalar.getDefiningOp();
  std::optional<Expression> wide = unwrappedExpressionOf(op, depth);
  if (!wide || !scalar.getType().isInteger(32) ||
      !isa<arith::AddIOp, arith::SubIOp, arith::MulIOp>(op))
    return wide;
  // The launcher computes in 64 bits, and must wrap where the kernel does.
  Expression shift = constantExpression(int64_t{1} << 32);
  return combine(Divide, combine(Multiply, *wide, shift), shift);
}

std::optional<Expression> AffineAnalysis::unwrappedExpressionOf(Operation *op, unsigned depth) {
  using enum Expression::Op;
  auto binary = [&](Expression::Op kind, int64_t factorOfB = 1) -> std::optional<Expression> {
    std::optional<Expression> a = expressionOf(op->getOperand(0), depth + 1);
    std::optional<Expression> b = a ? expressionOf(op->getOperand(1), depth + 1) : std::nullopt;
    if (!a || !b)
      return std::nullopt;
    return combine(kind, *a,
                   factorOfB == 1 ? *b : combine(Multiply, *b, constantExpression(factorOfB)));
  };
  return TypeSwitch<Operation *, std::optional<Expression>>(op)
      .Case([](tile::NumProgramsOp size) { return Expression{{{Grid, size.getAxis()}}}; })
      .Case<arith::ExtSIOp, tile::PromiseOp>(
          [&](auto) { return expressionOf(op->getOperand(0), depth + 1); })
      .Case([&](arith::AddIOp) { return binary(Add); })
      .Case([&](arith::SubIOp) { return binary(Add, -1); })
      .Case([&](tile::AddPointerOp sum) { return binary(Add, tile::pointeeBytesOf(sum)); })
      .Case([&](arith::MulIOp) { return binary(Multiply); })
      .Case([&](arith::DivSIOp) { return binary(Divide); })
      .Case([&](arith::MinSIOp) { return binary(Minimum); })
      .Case([&](arith::MaxSIOp) { return binary(Maximum); })
      .Default(std::nullopt);
}

} // namespace tilewright
