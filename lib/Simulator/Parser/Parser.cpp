#include "Parser/Parser.h"

#include "Checks/Races.h"
#include "Parser/LocationParser.h"
#include "Parser/VariableParser.h"

#include <algorithm>

namespace tilewright::sim {

namespace {

constexpr size_t kMaxNesting = 64;

class Parser {
public:
  explicit Parser(std::string_view text) : lexer(text) {}

  Code parse() {
    while (lexer.peek().kind != Token::End)
      parseTopLevel();
    checkCalls();
    variables.placeDynamicShared();
    traceOrigins(code, builder.flows);
    findReadResults(code, builder.flows);
    watchAccumulators(code, builder.flows);
    return std::move(code);
  }

private:
  void parseTopLevel() {
    unsigned line = lexer.peek().line;
    if (lexer.take(".version")) {
      builder.isa.setVersion(lexer.next().text);
      lexer.skipLine(line);
    } else if (lexer.take(".target")) {
      builder.isa.setTarget(lexer.expectWord());
      lexer.skipLine(line);
    } else if (lexer.take(".address_size")) {
      lexer.expect("64");
    } else if (lexer.take(".section")) {
      while (!lexer.take("}"))
        if (lexer.next().kind == Token::End)
          lexer.failExpecting("'}'");
    } else if (lexer.take(".visible") || lexer.take(".extern") || lexer.take(".weak") ||
               lexer.take(".common")) {
      // Linkage means nothing to a single module.
    } else if (lexer.take(".entry")) {
      parseFunction(true);
    } else if (lexer.take(".func")) {
      parseFunction(false);
    } else if (!parseCommonDirective()) {
      lexer.failExpecting("a directive");
    }
  }

  /// The directives that may stand both inside and outside a function.
  bool parseCommonDirective() {
    unsigned line = lexer.peek().line;
    if (lexer.take(".file")) {
      locations.parseFile();
      lexer.skipLine(line);
    } else if (lexer.take(".pragma")) {
      do
        lexer.expectString();
      while (lexer.take(","));
      lexer.expect(";");
    } else if (lexer.take(".global")) {
      variables.parseVariable(Space::Global);
    } else if (lexer.take(".const")) {
      variables.parseVariable(Space::Constant);
    } else if (lexer.take(".shared")) {
      variables.parseVariable(Space::Shared);
    } else {
      return false;
    }
    return true;
  }

  std::vector<Declaration> parseParameters() {
    std::vector<Declaration> parameters;
    if (!lexer.take("(") || lexer.take(")"))
      return parameters;
    do {
      lexer.expect(".param");
      parameters.push_back(variables.parseDeclaration());
    } while (lexer.take(","));
    lexer.expect(")");
    return parameters;
  }

  /// Places the parameters of a function at its first declaration, and names them.
  void bindParameters(std::vector<Variable> &placed, const std::vector<Declaration> &declared,
                      bool isFirst) {
    if (isFirst)
      for (const Declaration &parameter : declared)
        placed.push_back(
            variables.allocate(function->isEntry ? Space::Constant : Space::Local, parameter));
    if (!std::ranges::equal(placed, declared, {}, &Variable::bytes, &Declaration::bytes))
      lexer.fail("'" + function->name + "' was declared with other parameters");
    for (size_t i = 0; i < declared.size(); ++i)
      scopes.declare(declared[i].name, {.kind = Operand::Symbol, .variable = placed[i]});
  }

  void parseFunction(bool isEntry) {
    std::vector<Declaration> results = isEntry ? std::vector<Declaration>() : parseParameters();
    std::string_view name = lexer.expectWord();
    auto [known, isFirst] = functions.try_emplace(name);
    if (isFirst) {
      known->second =
          &code.functions.emplace_back(Function{.name = std::string(name),
                                                .isEntry = isEntry,
                                                .start = static_cast<Label>(code.labels.size()),
                                                .returnTo = builder.addRows(1)});
      code.labels.push_back(0);
      scopes.declare(name, {.kind = Operand::Callee, .callee = known->second});
    }
    function = known->second;
    scopes.open();
    bindParameters(function->results, results, isFirst);
    bindParameters(function->parameters, parseParameters(), isFirst);
    parseFunctionDirectives();
    if (!lexer.take(";")) {
      if (function->isDefined || function->isEntry != isEntry)
        lexer.fail("'" + function->name + "' is defined twice");
      function->isDefined = true;
      code.labels[function->start] = code.instructions.size();
      locations.startFunction();
      parseBody();
      decode({.opcode = "ret"}, lexer.peek().line);
    }
    scopes.close();
  }

  void parseFunctionDirectives() {
    auto product = [&] {
      uint64_t result = lexer.expectInteger();
      while (lexer.take(","))
        result *= lexer.expectInteger();
      return result;
    };
    while (true) {
      if (lexer.take(".reqntid"))
        function->requiredThreads = product();
      else if (lexer.take(".maxntid"))
        function->maxThreads = product();
      else if (lexer.take(".reqnctapercluster"))
        function->requiredClusterSize = product();
      else if (lexer.take(".maxnreg"))
        function->maxRegisters = product();
      else if (lexer.take(".minnctapersm"))
        function->minResidentBlocks = std::max<uint64_t>(product(), 1);
      else if (lexer.take(".maxclusterrank"))
        product();
      else if (!lexer.take(".noreturn") && !lexer.take(".explicitcluster"))
        return;
    }
  }

  void parseBody() {
    size_t outside = scopes.depth();
    lexer.expect("{");
    scopes.open();
    while (scopes.depth() > outside) {
      if (lexer.take("{"))
        scopes.open();
      else if (lexer.take("}"))
        scopes.close();
      else if (lexer.take(".reg"))
        parseRegisters();
      else if (lexer.take(".local") || lexer.take(".param"))
        variables.parseVariable(Space::Local);
      else if (lexer.take(".loc"))
        locations.parseLocation();
      else if (!lexer.take(";") && !parseCommonDirective())
        parseStatement();
      if (scopes.depth() > kMaxNesting)
        lexer.fail("braces are nested too deeply");
    }
  }

  void parseRegisters() {
    Type type = variables.parseType();
    do {
      std::string_view name = lexer.expectWord();
      if (lexer.take("<")) {
        scopes.declareRegisters(name, type, lexer.expectInteger());
        lexer.expect(">");
      } else {
        scopes.declareRegister(name, type);
      }
    } while (lexer.take(","));
    lexer.expect(";");
  }

  void parseStatement() {
    unsigned line = lexer.peek().line;
    Statement statement;
    if (lexer.peek().kind == Token::Mark) {
      std::string opcode = "<" + std::string(lexer.next().text) + ">";
      statement.opcode = opcode;
      do
        statement.operands.push_back(operands.parseScalar());
      while (lexer.take(","));
      return decode(std::move(statement), line);
    }
    if (lexer.take("@")) {
      Operand guard = operands.parseScalar();
      if (guard.kind != Operand::Register)
        lexer.fail("a guard must be a predicate register");
      statement.guard = guard.slot;
      statement.isGuardNegated = guard.isNegated;
    }
    statement.opcode = lexer.expectWord();
    if (lexer.take(":"))
      return parseLabel(statement.opcode, line);
    if (statement.opcode == "bra" || statement.opcode == "bra.uni")
      statement.operands.push_back(operands.parseTarget());
    else if (lexer.peek().text != ";")
      statement.operands = operands.parseOperands();
    lexer.expect(";");
    decode(std::move(statement), line);
  }

  void parseLabel(std::string_view name, unsigned line) {
    if (!lexer.take(".branchtargets"))
      return scopes.defineLabel(name, line);
    Operand targets = {.kind = Operand::List};
    do
      targets.elements.push_back(operands.parseTarget());
    while (lexer.take(","));
    lexer.expect(";");
    scopes.declare(name, std::move(targets));
  }

  void decode(Statement statement, unsigned line) {
    statement.info = {line, locations.current()};
    Decoder::decode(builder, *function, statement);
    if (code.instructions.size() >= kMaxInstructions)
      lexer.fail("a module may have at most " + std::to_string(kMaxInstructions) + " instructions");
  }

  std::optional<Operand> readClock(std::string_view name, unsigned line) {
    if (function == nullptr || scopes.depth() == 1)
      return std::nullopt;
    bool isHigh = name == "%clock_hi" || name == "%globaltimer_hi";
    if (!isHigh && name != "%clock" && name != "%clock64" && name != "%globaltimer" &&
        name != "%globaltimer_lo")
      return std::nullopt;
    Operand time = {.kind = Operand::Register, .slot = builder.addRows(2), .rows = 2};
    decode({.opcode = kReadClock, .operands = {time}}, line);
    return isHigh ? Operand{.kind = Operand::Register, .slot = time.slot + 1} : time;
  }

  /// Every callee must have a body, and none may reach itself.
  void checkCalls() {
    std::map<const Function *, size_t> callers;
    for (const Function &caller : code.functions) {
      for (const Function *callee : caller.callees) {
        if (!callee->isDefined)
          lexer.fail("'" + callee->name + "' is called but not defined");
        ++callers[callee];
      }
    }
    std::vector<const Function *> ordered;
    for (const Function &candidate : code.functions)
      if (!callers.contains(&candidate))
        ordered.push_back(&candidate);
    for (size_t i = 0; i < ordered.size(); ++i)
      for (const Function *callee : ordered[i]->callees)
        if (--callers[callee] == 0)
          ordered.push_back(callee);
    if (ordered.size() != code.functions.size())
      lexer.fail("the simulator does not run recursive functions");
  }

  Lexer lexer;
  Builder builder;
  Code &code = builder.code;
  Scopes scopes{builder};
  OperandParser operands{lexer, scopes, std::bind_front(&Parser::readClock, this)};
  VariableParser variables{lexer, scopes, operands, code};
  LocationParser locations{lexer, code};
  std::unordered_map<std::string_view, Function *> functions;
  Function *function = nullptr;
};

} // namespace

Code parsePtx(std::string_view text) { return Parser(text).parse(); }

} // namespace tilewright::sim
