// Calls that ROCm 7 added, and arrays, symbols and kernels, which the HSA stand-in does not have.
#include <vector>

#include "tests/frontends/hip/support.h"

using namespace memguard::test;

namespace {

Error copy_batch(std::vector<Address> to, std::vector<Address> from, std::vector<size_t> sizes) {
  for (size_t index = 0; index < sizes.size(); ++index) {
    model().copy(on_device(to[index]), on_device(from[index]), {sizes[index]});
  }
  size_t failed = 0;
  const Error result =
      hipMemcpyBatchAsync(reinterpret_cast<void**>(to.data()), reinterpret_cast<void**>(from.data()),
                          sizes.data(), sizes.size(), nullptr, nullptr, 0, &failed, nullptr);
  note("failed", static_cast<long long>(failed));
  return result;
}

Array new_array(size_t width, size_t height) {
  const ChannelFormat bytes{{8}, 1};
  Array array = nullptr;
  OK(hipMallocArray(&array, &bytes, width, height, 0));
  return array;
}

}  // namespace

// The runtime carries out the entries before the bad one; memguard judges them all first.
CASE_AND_TWIN(batch_past_an_allocation) {
  const Address source = device_memory(kBlock);
  conclude(
      copy_batch({device_memory(4096), device_memory(faulty ? 4095 : 4096)}, {source, source}, {4096, 4096}));
}

CASE(batch_with_an_overlap) {
  const Address memory = device_memory(kBlock);
  conclude(copy_batch({device_memory(4096), memory + 8}, {pinned_memory(4096), memory}, {4096, 4096}));
}

CASE(batch_across_registrations) {
  const Address host = registered_in_two(kBlock);
  conclude(copy_batch({device_memory(64), device_memory(64)}, {host, host + kBlock - 8}, {64, 64}));
}

CASE_AND_TWIN(batch_of_slices_between_devices) {
  const Side to = on_device(device_memory(kBlock, faulty ? 1 : 0), 64, 8);
  const Side from = on_device(device_memory(kBlock), 40, 5);
  model().copy(to, from, {40, 5, 3});
  BatchCopy3D entry{{BatchCopy3D::End::kPointer, pointer(from.base)},
                    {BatchCopy3D::End::kPointer, pointer(to.base), 64, 8},
                    {40, 5, 3},
                    kInStreamOrder};
  size_t failed = 0;
  conclude(hipMemcpy3DBatchAsync(1, &entry, &failed, 0, nullptr));
}

CASE(slices_with_device_numbers) {
  const Side to = on_device(device_memory(kBlock, 1), 64, 8).offset(1, 2, 3);
  const Side from = on_device(device_memory(kBlock), 48, 6).offset(3, 1, 1);
  model().copy(to, from, {40, 5, 3});
  const Copy3D plain = describe_3d(to, from, {40, 5, 3});
  const PeerCopy3D call{plain.source, 0, plain.destination, 1, plain.extent};
  conclude(hipMemcpy3DPeer(&call));
}

CASE_AND_TWIN(array_source_pitch_of_zero) {
  const Address source = device_memory(kBlock);
  conclude(
      hipMemcpy2DToArray(new_array(64, 4), 0, 0, pointer(source), faulty ? 0 : 64, 64, 4, kDeviceToDevice));
}

CASE_AND_TWIN(array_read_past_an_allocation) {
  const Address target = untouched_device_memory(faulty ? 255 : 256);
  conclude(hipMemcpy2DFromArray(pointer(target), 64, new_array(64, 4), 0, 0, 64, 4, kDeviceToDevice));
}

CASE(array_filled_across_registrations) {
  const Side from = on_host(registered_in_two(kBlock) + 100, 4096);
  const Side back = on_host(pinned_memory(kBlock), 64);
  const Array array = new_array(80, 10);
  const Error result = hipMemcpy2DToArray(array, 3, 1, pointer(from.base), from.pitch, 64, 8, kHostToDevice);
  if (result == kSuccess) OK(hipMemcpy2DFromArray(pointer(back.base), 64, array, 3, 1, 64, 8, kDeviceToHost));
  model().copy(back, from, {64, 8});
  conclude(result);
}

CASE_AND_TWIN(symbol_read_into_freed_memory) {
  const Address symbol = device_memory(64);
  const Address target = untouched_device_memory(64);
  if (faulty) OK(hipFree(pointer(target)));
  conclude(hipMemcpyFromSymbol(pointer(target), &symbol, 32, 8, kInferred));
}

CASE(symbol_written_across_registrations) {
  const Address symbol = device_memory(128);
  const Address host = registered_in_two(kBlock);
  model().copy(on_device(symbol + 16), on_host(host + kBlock - 8), {64});
  conclude(hipMemcpyToSymbol(&symbol, pointer(host + kBlock - 8), 64, 16, kHostToDevice));
}

CASE(mislabelled_upload_after_a_kernel) {
  const Address target = untouched_device_memory(kBlock);
  OK(hipLaunchKernel(nullptr, {1, 1, 1}, {1, 1, 1}, nullptr, 0, nullptr));
  model().watch_as_is(Label::kDevice, target, kBlock);
  conclude(copy(on_host(target), on_device(pageable_memory(kBlock)), 64));
}

CASE_AND_TWIN(fault_of_a_stub) {
  const FakeKernel finished{"_Z7preparePf"};
  const FakeKernel guilty{"_Z6attendPf", faulty ? kIllegalAddress : kSuccess};
  OK(hipLaunchKernel(&finished, {1, 1, 1}, {1, 1, 1}, nullptr, 0, nullptr));
  OK(hipDeviceSynchronize());
  OK(hipLaunchKernel(&guilty, {1, 1, 1}, {1, 1, 1}, nullptr, 0, nullptr));
  note("result", hipDeviceSynchronize());
  hipDeviceSynchronize();
}

CASE_AND_TWIN(fault_of_a_module_function) {
  FakeKernel guilty{"attend", faulty ? kIllegalAddress : kSuccess};
  OK(hipModuleLaunchKernel(&guilty, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr));
  note("result", hipStreamSynchronize(nullptr));
}
