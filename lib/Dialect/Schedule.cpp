#include "tilewright/Dialect/Tile.h"

#include "mlir/IR/DialectImplementation.h"

using namespace mlir;

namespace tilewright::tile {
namespace {

unsigned registersOfEach(unsigned threads, unsigned pool, unsigned cap) {
  return llvm::alignDown(std::min(std::max(cap, kRegisterStep), pool / threads), kRegisterStep);
}

/// Calls `visit` with the name of each field, and with that field of each schedule.
void forEachField(auto visit, auto &...schedules) {
  visit("warps", schedules.team.warps...);
  visit("blocks", schedules.team.blocks...);
  visit("programs_per_block", schedules.programsPerBlock...);
  visit("swapped_axes", schedules.swapsAxes...);
  visit("producer", schedules.hasProducer...);
  visit("producer_warps", schedules.producerWarps...);
  visit("producer_registers", schedules.producerRegisters...);
  visit("occupancy", schedules.occupancy...);
  visit("persistent", schedules.isPersistent...);
  visit("multicast", schedules.multicasts...);
  visit("stream_k", schedules.isStreamK...);
  visit("shared_bytes", schedules.sharedBytes...);
  visit("register_cap", schedules.registerCap...);
  visit("stated_occupancy", schedules.statesOccupancy...);
  visit("dependent_launch", schedules.awaitsPredecessor...);
}

template <typename Field>
constexpr bool kIsFlag = std::is_same_v<std::remove_cvref_t<Field>, bool>;

ParseResult parseField(AsmParser &parser, Schedule &schedule) {
  std::optional<ParseResult> result;
  auto parse = [&](StringRef name, auto &field) {
    if (result || parser.parseOptionalKeyword(name))
      return;
    if constexpr (kIsFlag<decltype(field)>) {
      field = true;
      result = success();
    } else {
      result = failure(parser.parseEqual() || parser.parseInteger(field));
    }
  };
  forEachField(parse, schedule);
  return result ? *result
                : parser.emitError(parser.getCurrentLocation(), "expected a field of a schedule");
}

} // namespace

llvm::hash_code hash_value(const Schedule &schedule) {
  llvm::hash_code hash = 0;
  forEachField([&](StringRef, unsigned field) { hash = llvm::hash_combine(hash, field); },
               schedule);
  return hash;
}

Attribute ScheduleAttr::parse(AsmParser &parser, Type) {
  Schedule schedule;
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::LessGreater,
                                     [&] { return parseField(parser, schedule); }))
    return {};
  return get(parser.getContext(), schedule);
}

void ScheduleAttr::print(AsmPrinter &printer) const {
  const Schedule defaults;
  printer << "<warps = " << getValue().team.warps;
  auto print = [&](StringRef name, auto field, auto usual) {
    if (field == usual || name == "warps")
      return;
    printer << ", " << name;
    if constexpr (!kIsFlag<decltype(field)>)
      printer << " = " << field;
  };
  forEachField(print, getValue(), defaults);
  printer << '>';
}

Schedule Schedule::of(func::FuncOp kernel) {
  auto attribute = kernel->getAttrOfType<ScheduleAttr>(kSchedule);
  return attribute ? attribute.getValue() : Schedule();
}

void Schedule::attachTo(func::FuncOp kernel) const {
  kernel->setAttr(kSchedule, ScheduleAttr::get(kernel.getContext(), *this));
}

unsigned Schedule::registersAtEntry() const {
  return registersOfEach(threadsPerBlock() * occupancy, kRegistersPerMultiprocessor, registerCap);
}

unsigned Schedule::consumerRegisters() const {
  unsigned producer = std::min(producerRegisters, registersAtEntry());
  return registersOfEach(
      team.threads(),
      registersAtEntry() * threadsPerBlock() - producer * kWarpsPerGroup * kWarpSize, registerCap);
}

bool Schedule::isConsistent() const {
  std::array ways = {programsPerBlock > 1, team.blocks > 1, swapsAxes, hasProducer};
  return llvm::count(ways, true) <= 1 && (hasProducer || !isPersistent) &&
         ((isPersistent && producerWarps == 1) || !(multicasts || isStreamK));
}

} // namespace tilewright::tile
