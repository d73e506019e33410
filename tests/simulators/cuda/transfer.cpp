#include "tests/simulators/cuda/transfer.h"

#include <algorithm>
#include <cstring>

#include "tests/simulators/cuda/array.h"

namespace memguard::sim {
namespace {

// A GPU moves blocks like these in no set order, so an overlapping copy is right only within one.
constexpr size_t kBlock = size_t{64} << 10;

size_t multiply_add(size_t a, size_t b, size_t c) {
  size_t result = 0;
  require(!__builtin_mul_overflow(a, b, &result) && !__builtin_add_overflow(result, c, &result));
  return result;
}

Endpoint source_of(const CUDA_MEMCPY3D& c) {
  const Address address = c.srcMemoryType == CU_MEMORYTYPE_HOST ? address_of(c.srcHost) : c.srcDevice;
  return {c.srcMemoryType, address, c.srcArray, c.srcXInBytes, c.srcY, c.srcZ, c.srcPitch, c.srcHeight};
}

Endpoint destination_of(const CUDA_MEMCPY3D& c) {
  const Address address = c.dstMemoryType == CU_MEMORYTYPE_HOST ? address_of(c.dstHost) : c.dstDevice;
  return {c.dstMemoryType, address, c.dstArray, c.dstXInBytes, c.dstY, c.dstZ, c.dstPitch, c.dstHeight};
}

void trace_end(const char* name, const Endpoint& end) {
  trace("%s=%#llx %s_pitch=%zu", name, end.type == CU_MEMORYTYPE_ARRAY ? address_of(end.array) : end.address,
        name, end.pitch);
  if ((end.x | end.y | end.z) != 0) trace("%s_offset=%zu,%zu,%zu", name, end.x, end.y, end.z);
}

}  // namespace

Work copy_work(const CUDA_MEMCPY3D& copy) {
  Work work(CU_GRAPH_NODE_TYPE_MEMCPY);
  work.params.memcpy.copyParams = copy;
  return work;
}

Work copy_work(const Endpoint& to, const Endpoint& from, const Extent& extent) {
  const auto host = [](const Endpoint& end) {
    return pointer_to(end.type == CU_MEMORYTYPE_HOST ? end.address : 0);
  };
  const auto device = [](const Endpoint& end) { return end.type == CU_MEMORYTYPE_HOST ? 0 : end.address; };
  // clang-format off
  return copy_work({
      from.x, from.y, from.z, 0, from.type, host(from), device(from), from.array, nullptr, from.pitch, from.slice_rows,
      to.x, to.y, to.z, 0, to.type, host(to), device(to), to.array, nullptr, to.pitch, to.slice_rows,
      extent.width, extent.height, extent.depth});
  // clang-format on
}

Work fill_work(const CUDA_MEMSET_NODE_PARAMS& fill) {
  Work work(CU_GRAPH_NODE_TYPE_MEMSET);
  work.params.memset = {fill.dst, fill.pitch, fill.value, fill.elementSize, fill.width, fill.height, nullptr};
  return work;
}

void trace_geometry(const Work& work) {
  if (work.params.type == CU_GRAPH_NODE_TYPE_MEMSET) {
    const auto& fill = work.params.memset;
    trace_end("dst", {.address = fill.dst, .pitch = fill.pitch});
    return trace("width=%zu height=%zu depth=1 value=%#x", fill.width * fill.elementSize, fill.height,
                 fill.value);
  }
  const CUDA_MEMCPY3D& copy = work.params.memcpy.copyParams;
  trace_end("dst", destination_of(copy));
  trace_end("src", source_of(copy));
  trace("width=%zu height=%zu depth=%zu", copy.WidthInBytes, copy.Height, copy.Depth);
}

Transfer::Transfer(const Work& work, const Context& context, Checks checks) {
  if (work.params.type == CU_GRAPH_NODE_TYPE_MEMSET) {
    const auto& fill = work.params.memset;
    element_bytes_ = fill.elementSize;
    value_ = fill.value;
    require(element_bytes_ == 1 || element_bytes_ == 2 || element_bytes_ == 4);
    extent_ = {multiply_add(fill.width, element_bytes_, 0), fill.height};
    if (empty()) return;
    const size_t pitch = fill.height > 1 ? fill.pitch : 0;
    require((fill.dst | pitch) % element_bytes_ == 0 && (fill.height == 1 || pitch >= extent_.width));
    if (checks == Checks::kShape) return;
    to_ = bind({.type = CU_MEMORYTYPE_DEVICE, .address = fill.dst, .pitch = pitch},
               CU_MEM_ACCESS_FLAGS_PROT_READWRITE, checks);
  } else {
    const CUDA_MEMCPY3D& copy = work.params.memcpy.copyParams;
    extent_ = {copy.WidthInBytes, copy.Height, copy.Depth};
    if (empty()) return;
    to_ = bind(destination_of(copy), CU_MEM_ACCESS_FLAGS_PROT_READWRITE, checks);
    from_ = bind(source_of(copy), CU_MEM_ACCESS_FLAGS_PROT_READ, checks);
  }
  if (checks != Checks::kNone) check_rights(context.device, !work.contexts.empty());
  to_.mappings.clear();
  from_.mappings.clear();
}

Transfer::Side Transfer::lay_out(Endpoint end) const {
  // A pitch or a slice height of 0 means the least that holds the offset and the extent.
  const size_t row_end = multiply_add(1, end.x, extent_.width);
  const size_t slice_end = multiply_add(1, end.y, extent_.height);
  if (end.pitch == 0) end.pitch = row_end;
  if (end.slice_rows == 0) end.slice_rows = slice_end;
  require(row_end <= end.pitch && slice_end <= end.slice_rows);
  Side side;
  side.pitch = end.pitch;
  // The driver's own arithmetic wraps, so the rows of a huge pitch seem to fit.
  side.slice = end.pitch * end.slice_rows;
  side.span = (extent_.depth - 1) * side.slice + (extent_.height - 1) * end.pitch + extent_.width;
  side.first =
      multiply_add(end.z, side.slice, multiply_add(end.y, end.pitch, multiply_add(1, end.x, end.address)));
  require(side.first + side.span > side.first);
  return side;
}

Transfer::Side Transfer::bind_array(Endpoint end) const {
  require(end.array != nullptr);
  const Array& array = *Arrays::get(end.array);
  end.address = address_of(array.backing->bytes());
  end.pitch = array.row_bytes();
  end.slice_rows = array.rows();
  require(multiply_add(1, end.z, extent_.depth) <= array.slices());
  Side side = lay_out(end);
  side.pieces = {{end.address, array.backing->size(), array.backing->bytes(), array.backing}};
  return side;
}

Transfer::Side Transfer::bind(const Endpoint& end, CUmemAccess_flags need, Checks checks) const {
  require(end.type >= CU_MEMORYTYPE_HOST && end.type <= CU_MEMORYTYPE_UNIFIED);
  if (end.type == CU_MEMORYTYPE_ARRAY) return bind_array(end);
  require(end.address != 0);
  Side side = lay_out(end);
  const Address last = side.first + side.span;

  // The base pointer alone decides what kind of memory this is.
  const Region* region = find_region(end.address);
  if (region != nullptr && !region->allocated && checks == Checks::kCall) region = nullptr;
  // A mapping that only the host may use is as good as pageable memory.
  if (region != nullptr && end.type != CU_MEMORYTYPE_DEVICE && (region->host_access & need) == need &&
      !region->allows(0, need) && !region->allows(1, need))
    region = nullptr;
  const Slab* slab = checks == Checks::kNone ? Slab::find(end.address) : nullptr;
  if (region != nullptr) {
    side.on_host = region->on_host();
    side.sync_memops = region->sync_memops;
    side.device = side.on_host ? kNoDevice : region->device;
    side.context = side.on_host ? nullptr : region->context;
  }
  if (slab != nullptr) {
    side.pieces = {{slab->base(), slab->backing()->size(), slab->backing()->bytes(), slab->backing()}};
  } else if (region == nullptr) {
    require(end.type != CU_MEMORYTYPE_DEVICE);
    side.pageable = side.on_host = true;
    side.pieces = {{side.first, side.span, pointer_to(side.first), nullptr}};
  } else if (region->kind != Kind::kMapping) {
    require(last <= region->end() && region->allows(region->device, need));
    side.pieces = {{region->base, region->size, region->bytes, region->backing}};
  } else {
    // The driver checks the span from the base pointer, and forgets the offsets.
    for (Address next = end.address; checks != Checks::kNone && next - end.address < side.span;) {
      const Region& mapping = at(find_region(next));
      require(mapping.kind == Kind::kMapping);
      side.mappings.push_back(&mapping);
      next = mapping.end();
    }
    side.mapped = true;
  }
  return side;
}

void Transfer::Side::find_mapped_pieces(CUmemAccess_flags need) {
  if (!mapped) return;
  pieces.clear();
  const Regions& regions = global<Regions>();
  const Region* start = find_region(first);
  for (auto next = regions.lower_bound(start != nullptr ? start->base : first);
       next != regions.end() && next->first < first + span; ++next) {
    const Region& under = next->second;
    if (under.allows(0, need) || under.allows(1, need)) {
      pieces.push_back({under.base, under.size, under.bytes, under.backing});
    }
  }
}

// One device carries out a copy, and needs rights to the mappings at both ends. A call that names both
// contexts may be staged instead, so there each end needs only some device with rights.
void Transfer::check_rights(CUdevice current, bool names_contexts) const {
  const auto allows = [](const Side& side, CUdevice device, CUmemAccess_flags need) {
    return device != kNoDevice &&
           std::all_of(side.mappings.begin(), side.mappings.end(),
                       [&](const Region* mapping) { return mapping->allows(device, need); });
  };
  bool reads = false;
  bool writes = false;
  for (const CUdevice device : {current, to_.device, from_.device}) {
    reads = allows(from_, device, CU_MEM_ACCESS_FLAGS_PROT_READ) || (names_contexts && reads);
    writes = allows(to_, device, CU_MEM_ACCESS_FLAGS_PROT_READWRITE) || (names_contexts && writes);
    if (reads && writes) return;
  }
  fail(CUDA_ERROR_INVALID_VALUE);
}

std::pair<std::byte*, size_t> Transfer::Side::run(Address address, size_t size) const {
  const auto after = std::upper_bound(pieces.begin(), pieces.end(), address,
                                      [](Address value, const Piece& piece) { return value < piece.base; });
  require(after != pieces.begin(), CUDA_ERROR_LAUNCH_FAILED);
  const Piece& piece = *std::prev(after);
  const size_t offset = address - piece.base;
  require(offset < piece.size, CUDA_ERROR_LAUNCH_FAILED);
  return {piece.bytes + offset, std::min(size, piece.size - offset)};
}

void Transfer::stage_source() {
  from_.find_mapped_pieces(CU_MEM_ACCESS_FLAGS_PROT_READ);
  const std::shared_ptr<std::byte[]> staged(new std::byte[bytes()]);
  for (size_t row = 0; row < extent_.height * extent_.depth; ++row) {
    std::memcpy(&staged[static_cast<ptrdiff_t>(row * extent_.width)],
                from_.run(from_.row(row, extent_.height), extent_.width).first, extent_.width);
  }
  from_.first = address_of(staged.get());
  from_.pitch = extent_.width;
  from_.slice = extent_.width * extent_.height;
  from_.span = bytes();
  from_.mapped = false;
  from_.pieces = {{from_.first, bytes(), staged.get(), staged}};
}

void Transfer::fill_row(Address to) const {
  for (size_t done = 0; done < extent_.width;) {
    const auto [out, size] = to_.run(to + done, extent_.width - done);
    std::memcpy(out, &value_, element_bytes_);
    for (size_t filled = element_bytes_; filled < size; filled *= 2) {
      std::memcpy(out + filled, out, std::min(filled, size - filled));
    }
    done += size;
  }
}

void Transfer::copy_bytes(Address to, Address from, size_t size) const {
  const bool between_devices =
      to_.device != kNoDevice && from_.device != kNoDevice && to_.device != from_.device;
  const bool corrupts = between_devices && switches().peer == PeerPath::kCorrupts;
  for (size_t done = 0; done < size;) {
    const auto [out, room] = to_.run(to + done, size - done);
    const auto [in, length] = from_.run(from + done, room);
    std::memmove(out, in, length);
    if (corrupts) std::transform(out, out + length, out, [](std::byte value) { return ~value; });
    done += length;
  }
}

// Where the ends overlap, blocks and rows go in the order that does harm.
void Transfer::run() {
  to_.find_mapped_pieces(CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
  from_.find_mapped_pieces(CU_MEM_ACCESS_FLAGS_PROT_READ);
  const bool backwards = element_bytes_ == 0 && to_.first < from_.first && from_.first < to_.first + to_.span;
  const auto nth = [&](size_t index, size_t count) { return backwards ? count - 1 - index : index; };
  const size_t rows = extent_.height * extent_.depth;
  const size_t blocks = (extent_.width + kBlock - 1) / kBlock;
  for (size_t i = 0; i < rows; ++i) {
    const Address to = to_.row(nth(i, rows), extent_.height);
    if (element_bytes_ != 0) {
      fill_row(to);
      continue;
    }
    const Address from = from_.row(nth(i, rows), extent_.height);
    for (size_t j = 0; j < blocks; ++j) {
      const size_t offset = nth(j, blocks) * kBlock;
      copy_bytes(to + offset, from + offset, std::min(kBlock, extent_.width - offset));
    }
  }
}

Task Transfer::task() && {
  return [transfer = std::move(*this)]() mutable {
    transfer.run();
    return Progress::kDone;
  };
}

}  // namespace memguard::sim
