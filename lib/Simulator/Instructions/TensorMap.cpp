#include "Instructions/TensorMap.h"

#include "Machine/Memory.h"

#include <cstring>

namespace tilewright::sim {

static_assert(sizeof(TensorMap) == kTensorMapBytes);

namespace {

constexpr unsigned kMapAlignment = 64;
constexpr uint64_t kMaxExtent = uint64_t{1} << 32;
constexpr uint64_t kStrideLimit = uint64_t{1} << 40;
constexpr uint32_t kMaxBoxSide = 256;

std::string found(uint64_t value) { return ", found " + std::to_string(value); }

/// Calls `change` with the map at each lane's address.
void changeMaps(Warp &warp, Mask mask, const Address &address, auto change) {
  for (unsigned lane : Lanes{mask}) {
    Place place = placeOf(warp, lane, addressOf(warp, address, lane),
                          {address.space, sizeof(TensorMap), Direction::Store});
    if (place.memory == nullptr)
      continue;
    TensorMap map;
    std::memcpy(&map, place.host(), sizeof map);
    change(map, lane);
    std::memcpy(place.host(), &map, sizeof map);
  }
}

void decodeReplace(Decoder &d) {
  bool isStride = d.expectOneOf({"global_dim", "global_stride"}) == 1;
  d.require(d.take("tile") && d.take("b1024") && d.take(isStride ? "b64" : "b32"));
  Address address = d.address(0, d.takeSpace());
  uint64_t axis = d.immediate(1) + isStride;
  d.require(axis < kMaxTensorRank);
  Slot value = d.source(2, isStride ? kB64 : kB32);
  d.emit([=](Warp &warp, Mask mask) {
    changeMaps(warp, mask, address, [&](TensorMap &map, unsigned lane) {
      if (isStride)
        map.strides[axis] = readLane<uint64_t>(warp.rows + value, lane);
      else
        map.extents[axis] = warp.rows[value][lane];
    });
  });
}

void decodeTensorMap(Decoder &d) {
  if (d.take("replace"))
    return decodeReplace(d);
  for (std::string_view part : {"cp_fenceproxy", "global", "shared::cta", "tensormap::generic",
                                "release", "sync", "aligned"})
    d.require(d.take(part));
  d.expectOneOf({"cta", "cluster", "gpu", "sys"});
  Address to = d.address(0, Space::Global);
  Address from = d.address(1, Space::Shared);
  d.require(d.immediate(2) == sizeof(TensorMap));
  d.emit([=](Warp &warp, Mask mask) {
    TensorMap copy;
    changeMaps(warp, mask, from, [&](TensorMap &map, unsigned) { copy = map; });
    copy.needsAcquire = true;
    changeMaps(warp, mask, to, [&](TensorMap &map, unsigned) { map = copy; });
  });
}

} // namespace

std::string TensorMap::objection() const {
  if (rank < 1 || rank > kMaxTensorRank)
    return "the rank must be from 1 to 5" + found(rank);
  if (!std::has_single_bit(strides[0]) || strides[0] > 8)
    return "an element must have 1, 2, 4 or 8 bytes" + found(strides[0]);
  if (base % kVectorBytes != 0)
    return "the base must be a multiple of 16 bytes";
  for (unsigned axis = 0; axis < rank; ++axis) {
    if (extents[axis] < 1 || extents[axis] > kMaxExtent)
      return "an extent must be from 1 to 2^32" + found(extents[axis]);
    if (axis > 0 && (strides[axis] % kVectorBytes != 0 || strides[axis] >= kStrideLimit))
      return "a stride must be a multiple of 16 bytes below 2^40" + found(strides[axis]);
    if (box[axis] < 1 || box[axis] > kMaxBoxSide)
      return "a side of the box must be from 1 to 256" + found(box[axis]);
  }
  uint64_t rowBytes = box[0] * strides[0];
  if (rowBytes % kVectorBytes != 0)
    return "the inner side of the box must be a multiple of 16 bytes" + found(rowBytes);
  if (swizzleBytes != 0 && swizzleBytes != 32 && swizzleBytes != 64 && swizzleBytes != 128)
    return "the swizzle must be 0, 32, 64 or 128 bytes" + found(swizzleBytes);
  if (swizzleBytes != 0 && rowBytes > swizzleBytes)
    return "the inner side of the box must not be wider than the swizzle" + found(rowBytes);
  return "";
}

uint64_t TensorMap::boxBytes() const {
  uint64_t bytes = strides[0];
  for (unsigned axis = 0; axis < rank; ++axis)
    bytes *= box[axis];
  return bytes;
}

TensorMap TensorMap::read(Warp &warp, unsigned lane, uint64_t address) {
  TensorMap map = {.magic = 0};
  Place place =
      placeOf(warp, lane, address, {Space::Generic, sizeof map, Direction::Load, kMapAlignment});
  if (place.memory != nullptr)
    std::memcpy(&map, place.host(), sizeof map);
  if (map.magic != kMagic || map.mode != 0 || !map.objection().empty())
    warp.fail(FaultKind::IllegalInstruction, "the operand of a tensor copy is no tensor map");
  if (map.needsAcquire)
    warp.fail(FaultKind::MissingWait, "a tensor map is used with no fence after its change");
  return map;
}

void addTensorMaps(DecoderTable &table) { table["tensormap"] = decodeTensorMap; }

void decodeMapAcquire(Decoder &d) {
  Address address = d.address(0, Space::Generic);
  d.require(d.immediate(1) == sizeof(TensorMap));
  d.emit([=](Warp &warp, Mask mask) {
    changeMaps(warp, mask, address, [](TensorMap &map, unsigned) { map.needsAcquire = false; });
  });
}

void encodeTensorMap(void *map, const TensorMapArguments &arguments) {
  TensorMap result = {.rank = static_cast<uint8_t>(arguments.extents.size()),
                      .kind = arguments.kind,
                      .base = arguments.base,
                      .strides = {arguments.elementBytes},
                      .swizzleBytes = arguments.swizzleBytes};
  if (arguments.box.size() != result.rank || arguments.strides.size() + 1 != result.rank)
    throw std::invalid_argument("a tensor map needs an extent and a side of the box for each "
                                "axis, and a stride for each but the first");
  if (result.rank <= kMaxTensorRank) {
    std::ranges::copy(arguments.extents, result.extents.begin());
    std::ranges::copy(arguments.strides, result.strides.begin() + 1);
    std::ranges::copy(arguments.box, result.box.begin());
  }
  if (std::string objection = result.objection(); !objection.empty())
    throw std::invalid_argument("in a tensor map, " + objection);
  std::memcpy(map, &result, sizeof result);
}

} // namespace tilewright::sim
