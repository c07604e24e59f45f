#include "tilewright/Support/Serialization.h"

#include <bit>
#include <cstring>
#include <type_traits>

namespace tilewright {
namespace {

static_assert(std::endian::native == std::endian::little);

/// Changes whenever a list of fields below does.
constexpr uint32_t kFormatVersion = 3;

template <typename T, typename Wanted>
concept Is = std::same_as<std::remove_const_t<T>, Wanted>;

// Each struct lists its fields once, for reading and for writing. The structured bindings stop
// compiling when a struct gains a field.

void fields(auto &archive, Is<Expression::Step> auto &value) {
  auto &[op, operand] = value;
  archive(op, operand);
}
void fields(auto &archive, Is<Expression> auto &value) {
  auto &[steps] = value;
  archive(steps);
}
void fields(auto &archive, Is<Condition> auto &value) {
  auto &[expression, least, most, divisor] = value;
  archive(expression, least, most, divisor);
}
void fields(auto &archive, Is<TensorMapRecipe> auto &value) {
  auto &[base, elementBytes, extents, strides, box, swizzleBytes, kind] = value;
  archive(base, elementBytes, extents, strides, box, swizzleBytes, kind);
}
void fields(auto &archive, Is<Parameter> auto &value) {
  auto &[kind, index] = value;
  archive(kind, index);
}
void fields(auto &archive, Is<LaunchPlan> auto &value) {
  auto &[threads, sharedBytes, clusterSize, blocks, parameters, tensorMaps, conditions,
         wantsWorkspace, awaitsPredecessor] = value;
  archive(threads, sharedBytes, clusterSize, blocks[0], blocks[1], blocks[2], parameters,
          tensorMaps, conditions, wantsWorkspace, awaitsPredecessor);
}
void fields(auto &archive, Is<Remark> auto &value) {
  auto &[file, line, name, text] = value;
  archive(file, line, name, text);
}
void fields(auto &archive, Is<CompiledKernel> auto &value) {
  auto &[entry, ptx, plan, remarks] = value;
  archive(entry, ptx, plan, remarks);
}
void fields(auto &archive, Is<ArgumentFacts> auto &value) {
  auto &[divisor, isOne, isNonNegative, isApart, least, most] = value;
  archive(divisor, isOne, isNonNegative, isApart, least, most);
}
void fields(auto &archive, Is<Facts> auto &value) {
  auto &[arguments, disjoint, fitsOneWave, hasHugeTensor, hasManyPrograms, isCrowded,
         allowsSettledProvisos, allowsConditions, clusterLimit] = value;
  archive(arguments, disjoint, fitsOneWave, hasHugeTensor, hasManyPrograms, isCrowded,
          allowsSettledProvisos, allowsConditions, clusterLimit);
}
void fields(auto &archive, Is<ArgumentUse> auto &value) {
  auto &[name, isRead, isWritten, wanted, thresholds] = value;
  archive(name, isRead, isWritten, wanted, thresholds);
}
void fields(auto &archive, Is<KernelInterface> auto &value) {
  auto &[arguments, readsElsewhere, writesElsewhere, wantsDisjoint, wantsManyPrograms, wantsOneWave,
         crowdingPrograms] = value;
  archive(arguments, readsElsewhere, writesElsewhere, wantsDisjoint, wantsManyPrograms,
          wantsOneWave, crowdingPrograms);
}
void fields(auto &archive, Is<Gpu> auto &value) {
  auto &[capability, ptxVersion, isSpecific] = value;
  archive(capability, ptxVersion, isSpecific);
}
void fields(auto &archive, Is<Options> auto &value) {
  auto &[gpu, warps, stages, registers, cooperative, fuses, flushes, checked, verifies, libdevice] =
      value;
  archive(gpu, warps, stages, registers, cooperative, fuses, flushes, checked, verifies, libdevice);
}

/// The first byte, which tells the types apart.
constexpr char tagOf(const CompiledKernel &) { return 'K'; }
constexpr char tagOf(const KernelInterface &) { return 'I'; }
constexpr char tagOf(const Facts &) { return 'F'; }
constexpr char tagOf(const Options &) { return 'O'; }

class Writer {
public:
  void operator()(const auto &...values) { (write(values), ...); }

  std::string bytes;

private:
  template <typename T>
  void write(const T &value) {
    if constexpr (std::is_scalar_v<T>)
      bytes.append(reinterpret_cast<const char *>(&value), sizeof value);
    else
      fields(*this, value);
  }
  void write(const std::string &text) {
    write(uint64_t(text.size()));
    bytes += text;
  }
  template <typename T>
  void write(const std::vector<T> &items) {
    write(uint64_t(items.size()));
    for (const T &item : items)
      write(item);
  }
};

class Reader {
public:
  explicit Reader(std::string_view bytes) : rest(bytes) {}

  void operator()(auto &...values) { (read(values), ...); }
  bool isAtEnd() const { return rest.empty(); }

private:
  std::string_view take(uint64_t count) {
    if (count > rest.size())
      throw FormatError("the serialised data is cut short");
    std::string_view taken = rest.substr(0, count);
    rest.remove_prefix(count);
    return taken;
  }
  template <typename T>
  T next() {
    T value;
    take(sizeof value).copy(reinterpret_cast<char *>(&value), sizeof value);
    return value;
  }
  uint8_t nextUpTo(uint8_t most) {
    auto value = next<uint8_t>();
    if (value > most)
      throw FormatError("the serialised data holds a value that is out of range");
    return value;
  }

  template <typename T>
  void read(T &value) {
    if constexpr (std::is_integral_v<T>)
      value = next<T>();
    else
      fields(*this, value);
  }
  void read(bool &value) { value = nextUpTo(1) != 0; }
  void read(Expression::Op &op) { op = Expression::Op(nextUpTo(uint8_t(Expression::Op::Maximum))); }
  void read(ElementKind &kind) { kind = ElementKind(nextUpTo(uint8_t(ElementKind::BFloat))); }
  void read(Parameter::Kind &kind) {
    kind = Parameter::Kind(nextUpTo(uint8_t(Parameter::Kind::TensorMap)));
  }
  void read(std::string &text) { text = take(next<uint64_t>()); }
  /// Grows item by item, so that a false count runs out of bytes before it takes memory.
  template <typename T>
  void read(std::vector<T> &items) {
    for (auto count = next<uint64_t>(); count > 0; --count)
      read(items.emplace_back());
  }

  std::string_view rest;
};

} // namespace

template <typename T>
std::string serialize(const T &value) {
  Writer writer;
  writer(tagOf(value), kFormatVersion, value);
  return std::move(writer.bytes);
}

template <typename T>
T deserialize(std::string_view bytes) {
  Reader reader(bytes);
  T value;
  char tag = 0;
  uint32_t version = 0;
  reader(tag, version);
  if (tag != tagOf(value))
    throw FormatError("the serialised data is of another type");
  if (version != kFormatVersion)
    throw FormatError("the serialised data has format version " + std::to_string(version) +
                      ", not " + std::to_string(kFormatVersion));
  reader(value);
  if (!reader.isAtEnd())
    throw FormatError("the serialised data is too long");
  return value;
}

template std::string serialize(const CompiledKernel &);
template std::string serialize(const KernelInterface &);
template std::string serialize(const Facts &);
template std::string serialize(const Options &);
template CompiledKernel deserialize(std::string_view);
template KernelInterface deserialize(std::string_view);
template Facts deserialize(std::string_view);
template Options deserialize(std::string_view);

} // namespace tilewright
