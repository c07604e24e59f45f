#include "Shadows.h"

#include "Arithmetic.h"
#include "Marks.h"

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
    Value old = updateAtomically(builder, tile::Update::Add, pointer, mask, gradient);
    return mark(old.getDefiningOp(), kDeposit);
  }
  Value source = op->getOperand(0);
  Term all(builder, gradient);
  Term count(builder, summedTo(builder, all.like(1).where(mask), source));
  addAtomically(builder, source, count.compare(arith::CmpFPredicate::OGT, 0.0),
                summedTo(builder, all.where(mask), source));
}

void store(LocatedBuilder &builder, Value pointer, Value mask, Value gradient) {
  Value narrowed = converted(builder, gradient, pointeeOf(pointer));
  mark(tile::StoreOp::create(builder, pointer, mask, narrowed), kDeposit);
}

} // namespace

Shadows::Shadows(Kernel kernel, const GradientRequest &request, const IRMapping &copies,
                 std::optional<MatrixProduct> product)
    : request(request), copies(copies), aliases(kernel),
      arguments(kernel.getArguments().take_front(request.shadows.size())), product(product) {
  Builder builder(kernel.getContext());
  auto add = [&](const Twine &name, Type element) {
    return addArgument(kernel, name.str(), tile::PointerType::get(kernel.getContext(), element));
  };
  auto nameOf = [&](unsigned number) {
    auto name = kernel.getArgAttrOfType<StringAttr>(number, tile::kArgumentName);
    return name ? name.getValue() : "";
  };
  for (auto [number, kind] : llvm::enumerate(request.shadows)) {
    Value &shadow = shadows.emplace_back();
    if (kind == Shadow::None)
      continue;
    Type element = pointeeOf(arguments[number]);
    if (kind == Shadow::Summed || kind == Shadow::Consumed)
      element = gradientTypeOf(element);
    shadow = add(nameOf(number) + ".grad", element);
  }
  for (auto [number, kind] : llvm::enumerate(request.shadows))
    if (kind == Shadow::Patched)
      lists[number] = add(nameOf(number) + ".picks", builder.getI64Type());
  if (product) {
    Type element = tile::elementTypeOf(product->dot.getA());
    ofProduct = add("product.grad", element.isF16() ? builder.getF32Type() : element);
  }
}

std::pair<Value, Value> Shadows::mirror(LocatedBuilder &builder, Value pointer, unsigned root,
                                        Value shadow, Operation *access) {
  Value own = copies.lookupOrDefault(pointer);
  Roots roots = aliases.rootsOf(pointer);
  if (pointer == arguments[root] || !roots.arguments[root])
    return {splatLike(builder, shadow, own), uniformMask(builder, roots.arguments[root], own)};

  Operation *op = pointer.getDefiningOp();
  auto inner = [&](unsigned operand) {
    return mirror(builder, op->getOperand(operand), root, shadow, access);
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
  Value offset = offsetOf(builder, own, arguments[root]);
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
    auto [pointer, mask] = mirror(builder, access.getPointer(), root, shadows[root], op);
    if (access.getMask())
      mask = arith::AndIOp::create(builder, mask, copies.lookupOrDefault(access.getMask()));
    parts.push_back({pointer, mask, request.shadows[root]});
  }
  return parts;
}

void Shadows::deposit(LocatedBuilder &builder, tile::LoadOp load, Value gradient) {
  for (auto [pointer, mask, kind] :
       partsOf(builder, load, {Shadow::Stored, Shadow::Summed, Shadow::Patched})) {
    if (kind == Shadow::Summed)
      addAtomically(builder, pointer, mask, gradient);
    else
      store(builder, pointer, mask, gradient);
  }
}

void Shadows::depositProduct(LocatedBuilder &builder, Value gradient) {
  tile::StoreOp output = product->store;
  unsigned root = aliases.rootsOf(output.getPointer()).arguments.find_first();
  store(builder, mirror(builder, output.getPointer(), root, ofProduct, output).first,
        copies.lookupOrDefault(output.getMask()), gradient);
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
    Value seed = kind == Shadow::Consumed && !adds
                     ? updateAtomically(builder, tile::Update::Exchange, pointer, mask, zeros)
                     : tile::LoadOp::create(builder, pointer, mask, zeros);
    if (kind == Shadow::Loaded)
      mark(seed.getDefiningOp(), kSeed);
    Term part(builder, seed);
    total = total ? *total + part : part;
  }
  return total ? Value(*total) : Value();
}

} // namespace tilewright::gradient
