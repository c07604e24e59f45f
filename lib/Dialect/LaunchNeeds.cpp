// The syntax of `#tile.launch`.

#include "tilewright/Dialect/Tile.h"

#include "mlir/IR/DialectImplementation.h"

using namespace mlir;

namespace tilewright::tile {
namespace {

using Op = Expression::Op;

/// By `Expression::Op`. A constant is a bare number.
constexpr std::array<StringLiteral, 9> kOpNames = {
    "", "arg", "grid", "multiprocessors", "add", "mul", "div", "min", "max"};

std::string textOf(std::integral auto number) { return std::to_string(number); }

std::string textOf(ElementKind kind) { return std::string(nameOf(kind)); }

std::string textOf(const Expression &expression) {
  SmallVector<std::string> stack;
  for (auto [op, operand] : expression.steps) {
    std::string text = kOpNames.at(static_cast<size_t>(op)).str();
    if (op == Op::Constant) {
      text = textOf(operand);
    } else if (op == Op::Argument || op == Op::Grid) {
      text += "(" + textOf(operand) + ")";
    } else if (op != Op::Multiprocessors) {
      std::string right = stack.pop_back_val();
      text += "(" + stack.pop_back_val() + ", " + right + ")";
    }
    stack.push_back(text);
  }
  return stack.back();
}

template <typename Item>
std::string textOf(const std::vector<Item> &items) {
  auto texts = llvm::map_range(items, [](const Item &item) { return textOf(item); });
  return "[" + llvm::join(texts, ", ") + "]";
}

std::string callOf(StringRef name, const auto &...fields) {
  return name.str() + "(" + llvm::join(std::array{textOf(fields)...}, ", ") + ")";
}

class Reader {
public:
  explicit Reader(AsmParser &parser) : parser(parser) {}

  ParseResult readItem(LaunchNeeds &needs) {
    if (succeeded(parser.parseOptionalKeyword("tensor_map"))) {
      auto &[base, bytes, extents, strides, box, swizzle, kind] = needs.tensorMaps.emplace_back();
      return readFields(base, kind, bytes, extents, strides, box, swizzle);
    }
    if (succeeded(parser.parseOptionalKeyword("condition"))) {
      auto &[value, least, most, divisor] = needs.conditions.emplace_back();
      return readFields(value, least, most, divisor);
    }
    return failure(parser.parseKeyword("workspace") || readFields(needs.wantsWorkspace));
  }

private:
  ParseResult readFields(auto &first, auto &...rest) {
    return failure(parser.parseLParen() || read(first) ||
                   ((parser.parseComma() || read(rest)) || ...) || parser.parseRParen());
  }

  ParseResult read(std::integral auto &number) { return parser.parseInteger(number); }

  ParseResult read(ElementKind &kind) {
    for (ElementKind known : {ElementKind::Unsigned, ElementKind::Float, ElementKind::BFloat}) {
      kind = known;
      if (succeeded(parser.parseOptionalKeyword(nameOf(kind))))
        return success();
    }
    return parser.emitError(parser.getCurrentLocation(), "expected a kind of element");
  }

  template <typename Item>
  ParseResult read(std::vector<Item> &items) {
    return parser.parseCommaSeparatedList(AsmParser::Delimiter::Square,
                                          [&] { return read(items.emplace_back()); });
  }

  /// Appends to the expression's steps, so operands come out in postfix order.
  ParseResult read(Expression &expression) {
    Expression::Step step{Op::Constant};
    StringRef name;
    ParseResult result = success();
    if (parser.parseOptionalKeyword(&name)) {
      result = read(step.operand);
    } else {
      const auto *known = llvm::find(kOpNames, name);
      if (known == kOpNames.end())
        return parser.emitError(parser.getCurrentLocation(), "expected an operator, found ")
               << name;
      step.op = static_cast<Op>(known - kOpNames.begin());
      if (step.op == Op::Argument || step.op == Op::Grid)
        result = readFields(step.operand);
      else if (step.op != Op::Multiprocessors)
        result = readFields(expression, expression);
    }
    expression.steps.push_back(step);
    return result;
  }

  AsmParser &parser;
};

} // namespace

llvm::hash_code hash_value(const LaunchNeeds &needs) {
  return llvm::hash_combine(needs.tensorMaps.size(), needs.conditions.size());
}

Attribute LaunchNeedsAttr::parse(AsmParser &parser, Type) {
  LaunchNeeds needs;
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::LessGreater,
                                     [&] { return Reader(parser).readItem(needs); }))
    return {};
  return get(parser.getContext(), needs);
}

void LaunchNeedsAttr::print(AsmPrinter &printer) const {
  const auto &[maps, conditions, workspace] = getValue();
  SmallVector<std::string> items;
  for (const auto &[base, bytes, extents, strides, box, swizzle, kind] : maps)
    items.push_back(callOf("tensor_map", base, kind, bytes, extents, strides, box, swizzle));
  for (const auto &[value, least, most, divisor] : conditions)
    items.push_back(callOf("condition", value, least, most, divisor));
  if (!workspace.steps.empty())
    items.push_back(callOf("workspace", workspace));
  printer << "<\n  " << llvm::join(items, ",\n  ") << '>';
}

LaunchNeeds LaunchNeeds::of(func::FuncOp kernel) {
  auto attribute = kernel->getAttrOfType<LaunchNeedsAttr>(kLaunchNeeds);
  return attribute ? attribute.getValue() : LaunchNeeds();
}

void LaunchNeeds::attachTo(func::FuncOp kernel) const {
  if (*this != LaunchNeeds())
    kernel->setAttr(kLaunchNeeds, LaunchNeedsAttr::get(kernel.getContext(), *this));
}

} // namespace tilewright::tile
