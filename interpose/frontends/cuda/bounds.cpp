// The entry points that tell an allocation's bounds or a pool's bytes. They leave padding out.
#include "interpose/frontends/cuda/driver.h"
#include "interpose/vendor/paddings.h"

namespace memguard::cuda {
namespace {

// No allocation has this address, so the driver answers for it as it would have for padding.
constexpr CUdeviceptr kNowhere = kNullPageEnd;

CUdeviceptr as_asked(const std::optional<Padded>& padded, CUdeviceptr address) {
  return padded && !padded->own.contains(address) ? kNowhere : address;
}

Status address_range(const Route& call, CUdeviceptr* base, size_t* size, CUdeviceptr address) {
  const std::optional<Padded> padded = padded_around(address);
  const Status status = call(base, size, as_asked(padded, address));
  if (status != 0 || !padded) return status;
  if (base != nullptr) *base = padded->own.begin;
  if (size != nullptr) *size = padded->own.size();
  return 0;
}

void narrow(void* answer, CUpointer_attribute attribute, Range own) {
  if (attribute == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR) *static_cast<CUdeviceptr*>(answer) = own.begin;
  if (attribute == CU_POINTER_ATTRIBUTE_RANGE_SIZE) *static_cast<size_t*>(answer) = own.size();
}

Status one_attribute(const Route& call, void* answer, CUpointer_attribute attribute, CUdeviceptr address) {
  const std::optional<Padded> padded = padded_around(address);
  const Status status = call(answer, attribute, as_asked(padded, address));
  if (status == 0 && padded && padded->own.contains(address)) narrow(answer, attribute, padded->own);
  return status;
}

Status attributes(const Route& call, unsigned count, CUpointer_attribute* asked, void** answers,
                  CUdeviceptr address) {
  const std::optional<Padded> padded = padded_around(address);
  const Status status = call(count, asked, answers, as_asked(padded, address));
  for (unsigned i = 0; status == 0 && padded && padded->own.contains(address) && i < count; ++i)
    narrow(answers[i], asked[i], padded->own);
  return status;
}

Status pool_attribute(const Route& call, CUmemoryPool pool, CUmemPool_attribute attribute, void* answer) {
  const Status status = call(pool, attribute, answer);
  Paddings* paddings = Paddings::current();
  if (status != 0 || paddings == nullptr || attribute != CU_MEMPOOL_ATTR_USED_MEM_CURRENT) return status;
  cuuint64_t& used = *static_cast<cuuint64_t*>(answer);
  used -= std::min<Size>(used, paddings->bytes_in_pool(address_of(pool)));
  return 0;
}

}  // namespace

CUDA_ENTRY(cuMemGetAddressRange_v2, address_range);
CUDA_ENTRY(cuPointerGetAttribute, one_attribute);
CUDA_ENTRY(cuPointerGetAttributes, attributes);
CUDA_ENTRY(cuMemPoolGetAttribute, pool_attribute);

}  // namespace memguard::cuda
