#include "interpose/frontends/cublas/scalars.h"

#include <cstring>

#include "interpose/frontends/cuda/backend.h"

namespace memguard::cublas {
namespace {

Value value_at(const void* bytes, Number type) {
  std::array<uint64_t, 2> parts{};
  for (Size i = 0; i < type.parts; ++i)
    std::memcpy(&parts[i], static_cast<const char*>(bytes) + i * type.part, type.part);
  // A floating-point zero may have its sign set.
  const uint64_t counted = type.one == 1 ? ~uint64_t{0} : ~(uint64_t{1} << (8 * type.part - 1));
  if ((parts[1] & counted) != 0) return Value::other;
  return (parts[0] & counted) == 0 ? Value::zero : parts[0] == type.one ? Value::one : Value::other;
}

}  // namespace

std::string status_text(Status status) {
  return "status " + std::to_string(status) + " (" + std::string(status_name(status)) + ")";
}

// cuBLAS is about to read it too, so only memory that is known to be the device's needs care.
Value host_value(const Table& table, Address scalar, Number type) {
  if (type.size() == 0 || scalar < kNullPageEnd) return Value::other;
  if (table.may_hold(scalar) && flag::device(table.sight(scalar).entry.flags) != kNoDevice)
    return Value::other;
  return value_at(pointer_to(scalar), type);
}

Value device_value(Runtime& runtime, Address scalar, Number type, const Stream& stream) {
  cuda::Cuda& cuda = cuda::Cuda::of(runtime);
  const Table::Entry entry = runtime.table.sight(scalar).entry;
  if (type.size() == 0 || (entry.flags & flag::kReadable) == 0 ||
      !entry.range.contains(Range::of(scalar, type.size())))
    return Value::other;
  const std::optional<Actions::Visit> visit = cuda.actions->enter(stream);
  if (!visit) return Value::other;
  std::array<uint64_t, 2> bytes{};
  const Stream own{cuda.actions->create_stream(), false};
  const bool read =
      own.handle != 0 &&
      cuda.actions->issue(
          {{address_of(bytes.data()), Claim::host}, {scalar, Claim::device}, {type.size()}, own}) == 0 &&
      cuda.actions->synchronize(own) == 0;
  if (own.handle != 0) cuda.driver.cuStreamDestroy_v2(cuda::handle_of(own));
  cuda.actions->leave(*visit);
  return read ? value_at(bytes.data(), type) : Value::other;
}

}  // namespace memguard::cublas
