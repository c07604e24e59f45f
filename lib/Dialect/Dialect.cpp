// The dialect's registration, and the syntax of its types and attributes.

#include "tilewright/Dialect/Blocks.h"

#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

#include "tilewright/Dialect/TileDialect.cpp.inc"
#include "tilewright/Dialect/TileEnums.cpp.inc"
#include "tilewright/Dialect/TileInterfaces.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "tilewright/Dialect/TileAttributes.cpp.inc"

#define GET_TYPEDEF_CLASSES
#include "tilewright/Dialect/TileTypes.cpp.inc"

llvm::hash_code tilewright::hash_value(const LinearMap &map) {
  return llvm::hash_combine_range(map.begin(), map.end());
}

llvm::hash_code tilewright::hash_value(const Layout &layout) {
  return llvm::hash_combine(layout.registerMask, layout.lanes, layout.warps, layout.blocks);
}

namespace tilewright::tile {
namespace {

/// Lets the printer name each long attribute and type once, at the top of the module.
struct Aliases : OpAsmDialectInterface {
  using OpAsmDialectInterface::OpAsmDialectInterface;

  AliasResult getAlias(Attribute attribute, raw_ostream &out) const override {
    if (!isa<LayoutAttr, LaunchNeedsAttr>(attribute))
      return AliasResult::NoAlias;
    out << attribute.getAbstractAttribute().getName().split('.').second;
    return AliasResult::FinalAlias;
  }

  AliasResult getAlias(Type type, raw_ostream &out) const override {
    if (!isa<SharedType>(type))
      return AliasResult::NoAlias;
    out << "shared";
    return AliasResult::FinalAlias;
  }
};

ParseResult parseMap(AsmParser &parser, LinearMap &map) {
  std::vector<uint32_t> images;
  ParseResult result = parser.parseCommaSeparatedList(
      AsmParser::Delimiter::Square, [&] { return parser.parseInteger(images.emplace_back()); });
  map = LinearMap(std::move(images));
  return result;
}

void printMap(AsmPrinter &printer, const LinearMap &map) {
  printer << '[';
  llvm::interleaveComma(map, printer);
  printer << ']';
}

} // namespace

void TileDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "tilewright/Dialect/TileAttributes.cpp.inc"
      >();
  addTypes<
#define GET_TYPEDEF_LIST
#include "tilewright/Dialect/TileTypes.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "tilewright/Dialect/TileOps.cpp.inc"
      >();
  addInterfaces<Aliases>();
}

Operation *TileDialect::materializeConstant(OpBuilder &builder, Attribute value, Type type,
                                            Location location) {
  return arith::ConstantOp::materialize(builder, value, type, location);
}

Attribute LayoutAttr::parse(AsmParser &parser, Type) {
  Layout layout;
  auto parseField = [&](StringRef name, LinearMap &map) {
    return failure(parser.parseComma() || parser.parseKeyword(name) || parser.parseEqual() ||
                   parseMap(parser, map));
  };
  if (parser.parseLess() || parser.parseKeyword("registers") || parser.parseEqual() ||
      parser.parseInteger(layout.registerMask) || failed(parseField("lanes", layout.lanes)) ||
      failed(parseField("warps", layout.warps)) || failed(parseField("blocks", layout.blocks)) ||
      parser.parseGreater())
    return {};
  return get(parser.getContext(), layout);
}

void LayoutAttr::print(AsmPrinter &printer) const {
  auto printField = [&](StringRef name, const LinearMap &map) {
    printer << ", " << name << " = ";
    printMap(printer, map);
  };
  printer << "<registers = " << getLayout().registerMask;
  printField("lanes", getLayout().lanes);
  printField("warps", getLayout().warps);
  printField("blocks", getLayout().blocks);
  printer << '>';
}

Type SharedType::parse(AsmParser &parser) {
  RankedTensorType block;
  LinearMap offsets;
  if (parser.parseLess() || parser.parseType(block) || parser.parseComma() ||
      parseMap(parser, offsets) || parser.parseGreater())
    return {};
  return get(parser.getContext(), block, offsets);
}

void SharedType::print(AsmPrinter &printer) const {
  printer << '<' << getBlock() << ", ";
  printMap(printer, getOffsets());
  printer << '>';
}

unsigned SharedType::getBytes() const {
  return getBlock().getNumElements() * elementBytesOf(getBlock());
}

} // namespace tilewright::tile
