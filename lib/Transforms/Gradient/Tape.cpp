#include "Tape.h"

#include "Arithmetic.h"

using namespace mlir;

namespace tilewright::gradient {
namespace {

/// Marks the ids that count this launch's programs, and not the forward grid's.
constexpr llvm::StringLiteral kOwnGrid = "tile.own_grid";

/// Memory holds a bool as a byte, and a pointer as its address.
Type storedTypeOf(Type type) {
  Type element = tile::elementTypeOf(type);
  if (isa<FloatType>(element))
    return type;
  return tile::withElementType(type,
                               IntegerType::get(type.getContext(), 8 * tile::elementBytesOf(type)));
}

int64_t bytesOf(Type type) {
  int64_t bytes = int64_t{tile::elementBytesOf(type)} << indexBits(tile::shapeOf(type));
  return static_cast<int64_t>(llvm::alignTo(bytes, kVectorBytes));
}

Value everywhere(LocatedBuilder &builder, Value shaped) {
  return splatLike(builder, boolean(builder, true), shaped);
}

template <typename Op>
Value ofOwnGrid(LocatedBuilder &builder) {
  Op op = Op::create(builder, 0);
  op->setAttr(kOwnGrid, builder.getUnitAttr());
  return widen(builder, op);
}

} // namespace

Tape::Tape(Kernel kernel) : kernel(kernel), block(kernel.front()), first(kernel.getNumArguments()) {
  Builder builder(kernel.getContext());
  Type bytes = tile::PointerType::get(kernel.getContext(), builder.getI8Type());
  Type i32 = builder.getI32Type();
  std::array<std::pair<StringRef, Type>, Count> added = {{{"tape", bytes},
                                                          {"scratch", bytes},
                                                          {"slots", i32},
                                                          {"grid[0]", i32},
                                                          {"grid[1]", i32},
                                                          {"grid[2]", i32},
                                                          {"first_program", builder.getI64Type()}}};
  for (auto [name, type] : added)
    addArgument(kernel, name, type);
}

Tape::Entry Tape::addEntry(Type type) {
  return {type, std::exchange(sizes.slotBytes, sizes.slotBytes + bytesOf(type))};
}

Value Tape::pointersTo(LocatedBuilder &builder, Argument memory, Entry entry, Value copy,
                       Value copies) {
  auto times = [&](Value a, Value b) -> Value {
    return arith::MulIOp::create(builder, widen(builder, a), widen(builder, b));
  };
  auto number = [&](int64_t value) { return integer(builder, builder.getI64Type(), value); };
  Value start = times(times(ofOwnGrid<tile::NumProgramsOp>(builder), copies), number(entry.offset));
  Value place = arith::AddIOp::create(builder, times(ofOwnGrid<tile::ProgramIdOp>(builder), copies),
                                      widen(builder, copy));
  Value offset = arith::AddIOp::create(builder, start, times(place, number(bytesOf(entry.type))));

  Type stored = storedTypeOf(entry.type);
  Type pointer = tile::PointerType::get(builder.getContext(), tile::elementTypeOf(stored));
  Value base = tile::CastPointerOp::create(
      builder, pointer, tile::AddPointerOp::create(builder, argument(memory), offset));
  auto shaped = dyn_cast<RankedTensorType>(stored);
  if (!shaped)
    return base;
  Value range = tile::RangeOp::create(
      builder, RankedTensorType::get(shaped.getNumElements(), builder.getI32Type()));
  range = reshaped(builder, range, shaped.getShape());
  return tile::AddPointerOp::create(builder, splatLike(builder, base, range), range);
}

void Tape::write(LocatedBuilder &builder, Entry entry, Value slot, Value value) {
  Type stored = storedTypeOf(entry.type);
  if (tile::holdsPointers(value))
    value = tile::CastPointerOp::create(builder, stored, value);
  else if (stored != entry.type)
    value = arith::ExtUIOp::create(builder, stored, value);
  tile::StoreOp::create(builder, pointersTo(builder, Memory, entry, slot, slots()),
                        everywhere(builder, value), value);
}

Value Tape::read(LocatedBuilder &builder, Entry entry, Value slot) {
  Value zeros = zerosOf(builder, storedTypeOf(entry.type));
  Value value = tile::LoadOp::create(builder, pointersTo(builder, Memory, entry, slot, slots()),
                                     everywhere(builder, zeros), zeros);
  if (isa<tile::PointerType>(tile::elementTypeOf(entry.type)))
    return tile::CastPointerOp::create(builder, entry.type, value);
  if (value.getType() != entry.type)
    return arith::CmpIOp::create(builder, arith::CmpIPredicate::ne, value, zeros);
  return value;
}

Value Tape::scatterSum(LocatedBuilder &builder, Type result, Value values, Value indices,
                       unsigned axis) {
  Entry entry{result, std::exchange(sizes.scratchBytes, sizes.scratchBytes + bytesOf(result))};
  Type i32 = builder.getI32Type();
  Value zero = integer(builder, i32, 0);
  Value one = integer(builder, i32, 1);
  Value zeros = zerosOf(builder, result);
  Value all = pointersTo(builder, Scratch, entry, zero, one);
  Value base = all.getDefiningOp<tile::AddPointerOp>().getBase().getDefiningOp()->getOperand(0);

  Shape shape = tile::shapeOf(result);
  Value targets = splatLike(builder, base, values);
  for (unsigned each : llvm::seq(shape.size())) {
    Value position = each == axis
                         ? arith::AndIOp::create(builder, indices,
                                                 integerLike(builder, indices, shape[axis] - 1))
                         : positionsIn(builder, values, each);
    Value stride = integerLike(builder, position, axisStride(shape, each));
    targets = tile::AddPointerOp::create(builder, targets,
                                         arith::MulIOp::create(builder, position, stride));
  }
  tile::StoreOp::create(builder, all, everywhere(builder, all), zeros);
  tile::AtomicUpdateOp::create(builder, targets, everywhere(builder, targets), values,
                               tile::Update::Add, tile::Order::Relaxed, tile::Scope::Gpu);
  return tile::LoadOp::create(builder, all, everywhere(builder, all), zeros);
}

void Tape::renumberPrograms() {
  SmallVector<Operation *> users;
  kernel.walk([&](Operation *op) {
    if (isa<tile::ProgramIdOp, tile::NumProgramsOp>(op) && !op->removeAttr(kOwnGrid))
      users.push_back(op);
  });
  auto builder = LocatedBuilder::atBlockBegin(kernel.getLoc(), &block);
  Value rest = arith::AddIOp::create(builder, argument(FirstProgram),
                                     widen(builder, tile::ProgramIdOp::create(builder, 0)));
  SmallVector<Value> ids;
  for (unsigned axis : {GridX, GridY, GridZ}) {
    Value size = widen(builder, argument(axis));
    Value id = arith::TruncIOp::create(builder, builder.getI32Type(),
                                       arith::RemUIOp::create(builder, rest, size));
    ids.push_back(
        tile::PromiseOp::create(builder, id, tile::Promise::NonNegative, ArrayRef<int64_t>{1}));
    rest = arith::DivUIOp::create(builder, rest, size);
  }
  for (Operation *op : users) {
    auto id = dyn_cast<tile::ProgramIdOp>(op);
    op->getResult(0).replaceAllUsesWith(
        id ? ids[id.getAxis()] : argument(GridX + cast<tile::NumProgramsOp>(op).getAxis()));
    op->erase();
  }
}

Backward Tape::finish() {
  if (sizes.slotBytes > 0 || sizes.scratchBytes > 0) {
    renumberPrograms();
  } else {
    llvm::BitVector added(kernel.getNumArguments());
    std::ignore = kernel.eraseArguments(added.set(first, first + Count));
  }
  return sizes;
}

} // namespace tilewright::gradient
