#include "Parser/LocationParser.h"

#include "Parser/OperandParser.h"

namespace tilewright::sim {

void LocationParser::parseFile() {
  unsigned number = lexer.expectInteger();
  std::string path = lexer.expectString();
  if (lexer.peek().kind == Token::String) {
    std::string name = lexer.expectString();
    path = name.starts_with('/') ? name : path + "/" + name;
  }
  code.files[number] = path;
}

LocationParser::Position LocationParser::parsePosition() {
  Position position = {};
  for (unsigned &part : position)
    part = lexer.expectInteger();
  return position;
}

uint32_t LocationParser::addLocation(Position position, uint32_t inlinedAt) {
  code.locations.push_back({position[0], position[1], position[2], inlinedAt});
  return latestLocations[position] = code.locations.size() - 1;
}

void LocationParser::parseLocation() {
  Position position = parsePosition();
  uint32_t inlinedAt = 0;
  while (lexer.take(",")) {
    if (lexer.take("inlined_at")) {
      // This names the latest `.loc` at that position, which may itself be inlined.
      Position caller = parsePosition();
      auto found = latestLocations.find(caller);
      inlinedAt = found != latestLocations.end() ? found->second : addLocation(caller, 0);
    } else {
      lexer.expect("function_name");
      lexer.expectWord();
      parseOffset(lexer);
    }
  }
  // Line 0 marks code that LLVM merged or moved. The line before it is the best guess.
  if (position[1] != 0)
    location = addLocation(position, inlinedAt);
}

} // namespace tilewright::sim
