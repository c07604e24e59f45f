#include "Instructions/Printf.h"

#include "Machine/Memory.h"

#include <cstdio>
#include <cstring>

namespace tilewright::sim {

namespace {

template <class T>
T readValue(Warp &warp, unsigned lane, uint64_t address) {
  T value = 0;
  Place place = placeOf(warp, lane, address, {Space::Generic, sizeof value});
  if (place.memory != nullptr)
    std::memcpy(&value, place.host(), sizeof value);
  return value;
}

template <class T>
std::string format(const std::string &specifier, T value) {
  std::string text(std::max(std::snprintf(nullptr, 0, specifier.c_str(), value), 0), '\0');
  std::snprintf(text.data(), text.size() + 1, specifier.c_str(), value);
  return text;
}

class Formatter {
public:
  Formatter(Warp &warp, unsigned lane, uint64_t arguments)
      : warp(warp), lane(lane), next(arguments) {}

  /// Consumes one conversion, from just after its `%`. Only parts that have been checked reach
  /// the host's `snprintf`.
  std::string convert(std::string_view &rest) {
    std::string specifier = "%";
    specifier += takeAll(rest, "-+ #0");
    specifier += takeNumber(rest);
    if (rest.starts_with('.')) {
      rest.remove_prefix(1);
      std::string precision = takeNumber(rest);
      specifier += precision.starts_with('-') ? "" : "." + precision;
    }
    std::string_view length = takeAll(rest, "hljzt");
    if (rest.empty())
      return specifier;
    char conversion = rest[0];
    rest.remove_prefix(1);

    auto isOneOf = [&](std::string_view all) { return all.find(conversion) != all.npos; };
    if (isOneOf("diuoxX")) {
      if (length.find_first_not_of('h') != length.npos)
        return format(specifier + "ll" + conversion, take<long long>());
      return format(specifier + std::string(length.substr(0, 2)) + conversion, take<int>());
    }
    if (isOneOf("fFeEgGaA"))
      return format(specifier + conversion, take<double>());
    if (conversion == 'c')
      return format(specifier + conversion, take<int>());
    if (conversion == 'p')
      return format(specifier + conversion, std::bit_cast<void *>(take<uint64_t>()));
    if (conversion == 's')
      return format(specifier + conversion, readString(warp, lane, take<uint64_t>()).c_str());
    return conversion == '%' ? "%" : specifier + conversion;
  }

private:
  static std::string_view takeAll(std::string_view &rest, std::string_view allowed) {
    std::string_view taken = rest.substr(0, rest.find_first_not_of(allowed));
    rest.remove_prefix(taken.size());
    return taken;
  }

  /// A width or a precision, cut to four digits.
  std::string takeNumber(std::string_view &rest) {
    if (!rest.starts_with('*'))
      return std::string(takeAll(rest, "0123456789").substr(0, 4));
    rest.remove_prefix(1);
    return std::to_string(take<int>() % 10000);
  }

  template <class T>
  T take() {
    uint64_t address = (next + sizeof(T) - 1) / sizeof(T) * sizeof(T);
    next = address + sizeof(T);
    return readValue<T>(warp, lane, address);
  }

  Warp &warp;
  unsigned lane;
  uint64_t next;
};

} // namespace

std::string readString(Warp &warp, unsigned lane, uint64_t address) {
  std::string text;
  while (address != 0) {
    char next = readValue<char>(warp, lane, address++);
    if (next == 0)
      break;
    text += next;
  }
  return text;
}

std::string formatPrintf(Warp &warp, unsigned lane, uint64_t format, uint64_t arguments) {
  std::string pattern = readString(warp, lane, format);
  Formatter formatter(warp, lane, arguments);
  std::string text;
  for (std::string_view rest = pattern; !rest.empty();) {
    char next = rest[0];
    rest.remove_prefix(1);
    text += next == '%' ? formatter.convert(rest) : std::string(1, next);
  }
  return text;
}

} // namespace tilewright::sim
