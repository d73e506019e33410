#include "interpose/frontends/cupti/runtime_calls.h"

#include "interpose/frontends/cupti/abi.h"
#include "interpose/util/own_memory.h"

namespace memguard::cupti {
namespace {

Endpoint end_of(Side side, CopyKind kind, const void* pointer, Size pitch = 0) {
  if (kind < CopyKind::host_to_host || kind >= CopyKind::inferred)
    return {address_of(pointer), Claim::unified, pitch};
  const CopyKind only_here = side == Side::source ? CopyKind::device_to_host : CopyKind::host_to_device;
  const bool device = kind == only_here || kind == CopyKind::device_to_device;
  return {address_of(pointer), device ? Claim::device : Claim::host, pitch};
}
Endpoint to(CopyKind kind, const void* pointer, Size pitch = 0) {
  return end_of(Side::destination, kind, pointer, pitch);
}
Endpoint from(CopyKind kind, const void* pointer, Size pitch = 0) {
  return end_of(Side::source, kind, pointer, pitch);
}
Endpoint device(const void* pointer, Size pitch = 0) { return {address_of(pointer), Claim::device, pitch}; }
Endpoint array(const void* handle, Offset offset) {
  return {.base = address_of(handle), .claim = Claim::array, .offset = offset};
}
Endpoint variable(const void* symbol, Size offset) {
  return {.base = address_of(symbol), .claim = Claim::device, .offset = {offset}};
}

Transfer fill(Endpoint destination, Extent extent, int value) {
  return {.destination = destination, .extent = extent, .fill = {static_cast<uint8_t>(value), 1}};
}

template <class Parameters>
Transfer box(const Parameters* given) {
  Parameters copy{};
  // With an array the extent counts its elements, whose size only the runtime knows.
  if (!copy_without_fault(&copy, given, sizeof copy) || copy.srcArray != nullptr || copy.dstArray != nullptr)
    return {};
  CopyKind kind = CopyKind::device_to_device;
  if constexpr (requires { copy.kind; }) kind = copy.kind;
  const auto end = [&](Side side, const PitchedPointer& pointer, const Triple& position) {
    Endpoint endpoint = end_of(side, kind, pointer.ptr, pointer.pitch);
    endpoint.slice_rows = pointer.ysize;
    endpoint.offset = {position.x, position.y, position.z};
    return endpoint;
  };
  return {end(Side::destination, copy.dstPtr, copy.dstPos),
          end(Side::source, copy.srcPtr, copy.srcPos),
          {copy.extent.x, copy.extent.y, copy.extent.z}};
}

Transfer read(const Memcpy& p) { return {to(p.kind, p.dst), from(p.kind, p.src), {p.count}}; }
Transfer read(const MemcpyPeer& p) { return {device(p.dst), device(p.src), {p.count}}; }
Transfer read(const Memcpy2D& p) {
  return {to(p.kind, p.dst, p.dpitch), from(p.kind, p.src, p.spitch), {p.width, p.height}};
}
Transfer read(const Memcpy2DToArray& p) {
  return {array(p.dst, {p.wOffset, p.hOffset}), from(p.kind, p.src, p.spitch), {p.width, p.height}};
}
Transfer read(const Memcpy2DFromArray& p) {
  return {to(p.kind, p.dst, p.dpitch), array(p.src, {p.wOffset, p.hOffset}), {p.width, p.height}};
}
Transfer read(const Memcpy3D& p) { return box(p.p); }
Transfer read(const Memcpy3DPeer& p) { return box(p.p); }
Transfer read(const MemcpyToSymbol& p) {
  return {variable(p.symbol, p.offset), from(p.kind, p.src), {p.count}};
}
Transfer read(const MemcpyFromSymbol& p) {
  return {to(p.kind, p.dst), variable(p.symbol, p.offset), {p.count}};
}
Transfer read(const Memset& p) { return fill(device(p.devPtr), {p.count}, p.value); }
Transfer read(const Memset2D& p) { return fill(device(p.devPtr, p.pitch), {p.width, p.height}, p.value); }
Transfer read(const Memset3D& p) {
  const PitchedPointer& pointer = p.pitchedDevPtr;
  return fill({address_of(pointer.ptr), Claim::device, pointer.pitch, pointer.ysize},
              {p.extent.x, p.extent.y, p.extent.z}, p.value);
}
Transfer read(const GetSymbol&) { return {}; }

struct Row {
  std::string_view function;
  Transfer (*transfer)(const void*);
  Address (*symbol)(const void*);
};

template <class Parameters>
constexpr Row row(std::string_view function) {
  return {function, [](const void* given) { return read(*static_cast<const Parameters*>(given)); },
          []([[maybe_unused]] const void* given) -> Address {
            if constexpr (requires(Parameters p) { p.symbol; })
              return address_of(static_cast<const Parameters*>(given)->symbol);
            return 0;
          }};
}

// Each stands for its Async form too.
constexpr std::array kRows = {
    row<Memcpy>("cudaMemcpy"),
    row<MemcpyPeer>("cudaMemcpyPeer"),
    row<Memcpy2D>("cudaMemcpy2D"),
    row<Memcpy2DToArray>("cudaMemcpy2DToArray"),
    row<Memcpy2DFromArray>("cudaMemcpy2DFromArray"),
    row<Memcpy3D>("cudaMemcpy3D"),
    row<Memcpy3DPeer>("cudaMemcpy3DPeer"),
    row<MemcpyToSymbol>("cudaMemcpyToSymbol"),
    row<MemcpyFromSymbol>("cudaMemcpyFromSymbol"),
    row<Memset>("cudaMemset"),
    row<Memset2D>("cudaMemset2D"),
    row<Memset3D>("cudaMemset3D"),
    row<GetSymbol>("cudaGetSymbolAddress"),
    row<GetSymbol>("cudaGetSymbolSize"),
};

const Row* row_of(std::string_view function, const void* parameters) {
  constexpr std::string_view kAsync = "Async";
  if (function.ends_with(kAsync)) function.remove_suffix(kAsync.size());
  const auto* found =
      std::find_if(kRows.begin(), kRows.end(), [&](const Row& each) { return each.function == function; });
  return found != kRows.end() && parameters != nullptr ? found : nullptr;
}

// A static runtime's cudaGetErrorName cannot be reached.
constexpr std::array<std::pair<int, std::string_view>, 8> kStatusNames = {{
    {1, "cudaErrorInvalidValue"},
    {12, "cudaErrorInvalidPitchValue"},
    {13, "cudaErrorInvalidSymbol"},
    {17, "cudaErrorInvalidDevicePointer"},
    {20, "cudaErrorInvalidChannelDescriptor"},
    {21, "cudaErrorInvalidMemcpyDirection"},
    {101, "cudaErrorInvalidDevice"},
    {400, "cudaErrorInvalidResourceHandle"},
}};

}  // namespace

Transfer transfer_of(std::string_view function, const void* parameters) {
  const Row* found = row_of(function, parameters);
  return found != nullptr ? found->transfer(parameters) : Transfer{};
}

Address symbol_of(std::string_view function, const void* parameters) {
  const Row* found = row_of(function, parameters);
  return found != nullptr ? found->symbol(parameters) : 0;
}

std::string status_text(int status) {
  std::string text = "error " + std::to_string(status);
  for (const auto& [code, name] : kStatusNames) {
    if (code == status) text.append(" (").append(name).append(")");
  }
  return text;
}

}  // namespace memguard::cupti
