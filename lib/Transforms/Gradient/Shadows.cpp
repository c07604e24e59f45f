#include "Shadows.h"

#include "Arithmetic.h"

using namespace mlir;

namespace tilewright::gradient {
namespace {

Type pointeeOf(Value pointer) {
  return cast<tile::PointerType>(tile::elementTypeOf(pointer)).getPointee();
}

Value uniformMask(LocatedBuilder &builder, bool holds, Value shaped) {
  return splatLike(builder, boolean(builder, holds), shaped);
}

Value updateAtomically(LocatedBuilder &builder, tile::Update update, Value pointer, Value mask,
                       Value value) {
  return tile::AtomicUpdateOp::create(builder, pointer, mask, value, update, tile::Order::Relaxed,
                                      tile::Scope::Gpu);
}

/// Where a block of pointers only repeats a smaller one, the program adds up its own terms first.
void addAtomically(LocatedBuilder &builder, Value pointer, Value mask, Value gradient) {
  Operation *op = pointer.getDefiningOp();
  if (!isa_and_nonnull<tile::BroadcastOp, tile::SplatOp>(op)) {
    updateAtomically(builder, tile::Update::Add, pointer, mask, gradient);
    return;
  }
  Value source = op->getOperand(0);
  Term all(builder, gradient);
  Term count(builder, summedTo(builder, all.like(1).where(mask), source));
  addAtomically(builder, source, count.compare(arith::CmpFPredicate::OGT, 0.0),
                summedTo(builder, all.where(mask), source));
}

} // namespace

Shadows::Shadows(Kernel kernel, const GradientRequest &request, const IRMapping &copies)
    : request(request), copies(copies), aliases(kernel),
      arguments(kernel.getArguments().take_front(request.shadows.size())) {
  for (auto [number, kind] : llvm::enumerate(request.shadows)) {
    Value &shadow = shadows.emplace_back();
    if (kind == Shadow::None)
      continue;
    Type element = pointeeOf(arguments[number]);
    if (kind == Shadow::Summed || kind == Shadow::Consumed)
      element = gradientTypeOf(element);
    auto name = kernel.getArgAttrOfType<StringAttr>(number, tile::kArgumentName);
    shadow = addArgument(kernel, (name ? name.str() : "") + ".grad",
                         tile::PointerType::get(kernel.getContext(), element));
  }
}

std::pair<Value, Value> Shadows::mirror(LocatedBuilder &builder, Value pointer, unsigned root,
                                        Operation *access) {
  Value shadow = shadows[root];
  Value own = copies.lookupOrDefault(pointer);
  Roots roots = aliases.rootsOf(pointer);
  if (pointer == arguments[root] || !roots.arguments[root])
    return {splatLike(builder, shadow, own), uniformMask(builder, roots.arguments[root], own)};

  Operation *op = pointer.getDefiningOp();
  auto inner = [&](unsigned operand) {
    return mirror(builder, op->getOperand(operand), root, access);
  };
  if (isa_and_nonnull<tile::PromiseOp>(op))
    return inner(0);
  if (auto sum = dyn_cast_or_null<tile::AddPointerOp>(op)) {
    auto [base, mask] = inner(0);
    return {tile::AddPointerOp::create(builder, base, copies.lookupOrDefault(sum.getOffset())),
            mask};
  }
  if (auto select = dyn_cast_or_null<arith::SelectOp>(op)) {
    Value condition = copies.lookupOrDefault(select.getCondition());
    auto [a, isA] = inner(1);
    auto [b, isB] = inner(2);
    return {arith::SelectOp::create(builder, condition, a, b),
            arith::SelectOp::create(builder, condition, isA, isB)};
  }
  if (isa_and_nonnull<tile::SplatOp, tile::RearrangingOp>(op)) {
    auto alike = [&](Value source) {
      Operation *copy = builder.clone(*op);
      copy->setOperand(0, source);
      copy->getResult(0).setType(tile::withElementType(own.getType(), tile::elementTypeOf(source)));
      return copy->getResult(0);
    };
    auto [source, mask] = inner(0);
    return {alike(source), alike(mask)};
  }

  // Any other pointer, such as one that a loop carries, is as far from its root as its address
  // says.
  if (roots.arguments.count() > 1)
    refuse(access, "a loop or a branch chooses the tensor of this access. Choose with tl.where");
  auto addressOf = [&](Value each) -> Value {
    return tile::CastPointerOp::create(
        builder, tile::withElementType(each.getType(), builder.getI64Type()), each);
  };
  Value bytes = arith::SubIOp::create(builder, addressOf(own),
                                      splatLike(builder, addressOf(arguments[root]), own));
  Value offset = arith::ShRSIOp::create(
      builder, bytes, integerLike(builder, bytes, bitsOf(tile::pointeeBytesOf(arguments[root]))));
  return {tile::AddPointerOp::create(builder, splatLike(builder, shadow, own), offset),
          uniformMask(builder, true, own)};
}

SmallVector<Shadows::Part> Shadows::partsOf(LocatedBuilder &builder, Operation *op,
                                            std::initializer_list<Shadow> kinds) {
  auto access = cast<tile::GlobalAccessOp>(op);
  Roots roots = aliases.rootsOf(access.getPointer());
  SmallVector<Part> parts;
  for (unsigned root : roots.arguments.set_bits()) {
    if (!llvm::is_contained(kinds, request.shadows[root]))
      continue;
    if (pointeeOf(access.getPointer()) != pointeeOf(arguments[root])) {
      refuse(op, "this access takes a tensor's bits for another type");
      continue;
    }
    auto [pointer, mask] = mirror(builder, access.getPointer(), root, op);
    if (access.getMask())
      mask = arith::AndIOp::create(builder, mask, copies.lookupOrDefault(access.getMask()));
    parts.push_back({pointer, mask, request.shadows[root]});
  }
  return parts;
}

void Shadows::deposit(LocatedBuilder &builder, tile::LoadOp load, Value gradient) {
  for (auto [pointer, mask, kind] : partsOf(builder, load, {Shadow::Stored, Shadow::Summed})) {
    if (kind == Shadow::Stored)
      tile::StoreOp::create(builder, pointer, mask,
                            converted(builder, gradient, pointeeOf(pointer)));
    else
      addAtomically(builder, pointer, mask, gradient);
  }
}

Value Shadows::withdraw(LocatedBuilder &builder, Operation *write) {
  auto update = dyn_cast<tile::AtomicUpdateOp>(write);
  bool adds = update && update.getUpdate() == tile::Update::Add;
  if (isa<tile::AtomicCasOp>(write) ||
      (update && !adds && update.getUpdate() != tile::Update::Exchange)) {
    refuse(write, "of the atomic updates, only additions and exchanges have one");
    return {};
  }
  std::optional<Term> total;
  for (auto [pointer, mask, kind] : partsOf(builder, write, {Shadow::Loaded, Shadow::Consumed})) {
    Value zeros = zerosOf(builder, tile::withElementType(pointer.getType(), pointeeOf(pointer)));
    Term part(builder, kind == Shadow::Consumed && !adds
                           ? updateAtomically(builder, tile::Update::Exchange, pointer, mask, zeros)
                           : tile::LoadOp::create(builder, pointer, mask, zeros));
    total = total ? *total + part : part;
  }
  return total ? Value(*total) : Value();
}

} // namespace tilewright::gradient
