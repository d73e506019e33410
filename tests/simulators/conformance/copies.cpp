// Linear copies and fills.
#include <cstring>
#include <utility>

#include "tests/simulators/conformance/scene.h"

namespace memguard::conformance {

CHECK(linear_over_mappings) {
  const Address base = blocks("##.#rn");
  const Address out = pageable(3 * kG);
  OK(cuMemcpyDtoH(host(out), base + kG - 1, 2));
  EXPECT(host(out)[0] * 10 + host(out)[1], 12);
  EXPECT(cuMemcpyDtoH(host(out), base + 2 * kG - 1, 2), 1);
  EXPECT(cuMemcpyDtoH(host(out), base + kG, 3 * kG), 1);
  EXPECT(cuMemcpyDtoH(host(out), base + 2 * kG, 1), 1);
  EXPECT(cuMemcpyHtoD(base + 2 * kG, host(out), 1), 1);
  EXPECT(cuMemcpy(out, base + 2 * kG - 1, 2), 1);
  EXPECT(cuMemsetD8(base + 2 * kG - 1, 0, 2), 1);
  OK(cuMemcpyDtoH(host(out), base + 4 * kG, 1));
  EXPECT(cuMemcpyHtoD(base + 4 * kG, host(out), 1), 1);
  EXPECT(cuMemcpyDtoH(host(out), base + 5 * kG, 1), 1);
  EXPECT(cuMemcpyHtoD(base + 5 * kG, host(out), 1), 1);
}

CHECK(linear_over_adjacent_reservations) {
  constexpr size_t kSize = 16 * kG;
  const Address room = reserve(2 * kSize);
  OK(cuMemAddressFree(room, 2 * kSize));
  const Address first = reserve(kSize, room);
  const Address second = reserve(kSize, first + kSize);
  if (second != first + kSize) skip("the driver did not place two reservations side by side");
  map_block(second - kG, 1);
  map_block(second, 2);
  EXPECT(read(second - 1, 2) == Bytes({1, 2}), true);
  EXPECT(copy_2d({kHost, pageable(2), 1}, {kDevice, second - kG, kG}, 1, 2), 0);
  EXPECT(grant(second - kG, 2 * kG, CU_MEM_ACCESS_FLAGS_PROT_READWRITE), 0);
  EXPECT(cuMemUnmap(second - kG, 2 * kG), 0);
}

RISKY_CHECK(linear_into_a_later_read_only_block, kContext) {
  const Address base = blocks("#r");
  EXPECT(cuMemcpyHtoD(base + kG - 1, host(pageable(2)), 2), 1);
  EXPECT(cuMemsetD8(base + kG, 0, 2), 1);
  OK(cuCtxSynchronize());
}

RISKY_CHECK(linear_from_a_later_block_without_access, kContext) {
  EXPECT(cuMemcpyDtoH(host(pageable(2)), blocks("#n") + kG - 1, 2), 1);
  OK(cuCtxSynchronize());
}

RISKY_CHECK(undirected_from_a_hole, kProcess) {
  const Address to = plain(64);
  const Address hole = blocks("#.#") + kG;
  SEGFAULTS(cuMemcpy(to, hole, 64));
}

RISKY_CHECK(undirected_from_a_freed_block, kProcess) {
  const Address to = plain(64);
  const Address freed = plain(4 * kG);
  OK(cuMemFree(freed));
  SEGFAULTS(cuMemcpy(to, freed, 64));
}

RISKY_CHECK(cpu_reads_device_memory, kProcess) {
  const volatile uint8_t* bytes = host(plain(64));
  SEGFAULTS(bytes[0]);
}

CHECK(one_byte_too_many) {
  CUstream on = stream();
  const Address other = plain(2000);
  Address global = 0;
  OK(cuModuleGetGlobal(&global, nullptr, module(), "table"));
  EXPECT(byte_at(global), 7);
  OK(cuMemcpy(other, global, 64));
  EXPECT(cuMemcpy(other, global, 65), 1);
  const std::pair<const char*, Address> kinds[] = {{"plain", plain(1000)},
                                                   {"pool", pooled(1000, on)},
                                                   {"pinned", pinned(1000)},
                                                   {"managed", managed(1000)}};
  OK(cuStreamSynchronize(on));
  for (const auto& [kind, address] : kinds) {
    about(kind);
    OK(cuMemcpy(address, other, 1000));
    EXPECT(cuMemcpy(address, other, 1001), 1);
    EXPECT(cuMemcpy(other, address + 1, 1000), 1);
    EXPECT(cuMemsetD8(address, 0, 1001), 1);
    EXPECT(cuMemcpyDtoD(other, address + 1000, 1), 1);
  }
}

CHECK(across_two_neighbours) {
  // Earlier checks leave gaps, which fill up first.
  Address first = plain(512);
  Address second = plain(512);
  for (int i = 0; i < 64 && second != first + 512; ++i) first = std::exchange(second, plain(512));
  EXPECT(second - first, 512);
  EXPECT(cuMemcpyDtoH(host(pageable(1024)), first, 1024), 1);
}

CHECK(null_and_zero) {
  const Address device = plain(64);
  OK(cuMemcpyHtoD(0, nullptr, 0));
  OK(cuMemcpyDtoH(nullptr, 0, 0));
  OK(cuMemcpy(0, 0, 0));
  OK(cuMemsetD8(0, 0, 0));
  EXPECT(cuMemcpyHtoD(device, nullptr, 1), 1);
  EXPECT(cuMemcpyDtoH(host(pageable(1)), 0, 1), 1);
  EXPECT(cuMemcpy(device, 0, 1), 1);
  EXPECT(cuMemsetD8(0, 0, 1), 1);
  EXPECT(cuMemcpyDtoD(device + 8, device, SIZE_MAX), 1);
}

/// For each pair of device, pinned and pageable memory (the source changes fastest): '.' if the right bytes
/// arrive, 'x' for error 1, and '?' for anything else.
template <class Copy>
static std::string by_memory_kind(Copy copy) {
  static const Address ends[2][3] = {{plain(64), pinned(64), pageable(64)},
                                     {plain(64), pinned(64), pageable(64)}};
  static const Address staging = pageable(64);
  static uint8_t value = 0;
  std::string outcomes;
  for (const Address to : ends[0]) {
    for (const Address from : ends[1]) {
      std::memset(host(staging), ++value, 64);
      need(cuMemcpy(from, staging, 64));
      const CUresult result = copy(to, from);
      need(cuCtxSynchronize());
      need(cuMemcpy(staging, to, 64));
      const bool arrived = host(staging)[63] == value;
      outcomes += result == 0 && arrived ? '.' : result == 1 && !arrived ? 'x' : '?';
    }
    outcomes += '/';
  }
  return outcomes;
}

CHECK(linear_labels) {
  EXPECT(by_memory_kind([](Address to, Address from) { return cuMemcpy(to, from, 64); }), ".../.../.../");
  EXPECT(by_memory_kind([](Address to, Address from) { return cuMemcpyHtoD(to, host(from), 64); }),
         ".../.../xxx/");
  EXPECT(by_memory_kind([](Address to, Address from) { return cuMemcpyDtoH(host(to), from, 64); }),
         "..x/..x/..x/");
  EXPECT(by_memory_kind([](Address to, Address from) { return cuMemcpyDtoD(to, from, 64); }), "..x/..x/xxx/");
  EXPECT(
      by_memory_kind([](Address to, Address from) { return cuMemcpyHtoDAsync(to, host(from), 64, nullptr); }),
      ".../.../xxx/");
  EXPECT(by_memory_kind(
             [](Address to, Address from) { return cuMemcpyPeer(to, context(), from, context(), 64); }),
         "..x/..x/xxx/");
}

CHECK(strided_labels) {
  const auto labelled = [](CUmemorytype to_label, CUmemorytype from_label) {
    return by_memory_kind([=](Address to, Address from) {
      return copy_2d({to_label, to, 32}, {from_label, from, 32}, 32, 2);
    });
  };
  EXPECT(labelled(kUnified, kUnified), ".../.../.../");
  EXPECT(labelled(kHost, kHost), ".../.../.../");
  EXPECT(labelled(kDevice, kHost), ".../.../xxx/");
  EXPECT(labelled(kHost, kDevice), "..x/..x/..x/");
  EXPECT(labelled(kDevice, kDevice), "..x/..x/xxx/");
}

static bool shift_is_right(size_t size, size_t to, size_t from) {
  Bytes expected = pattern(size + 256);
  const Address buffer = plain(expected.size());
  need(cuMemcpyHtoD(buffer, expected.data(), expected.size()));
  need(cuMemcpyDtoD(buffer + to, buffer + from, size));
  std::memmove(&expected[to], &expected[from], size);
  return read(buffer, expected.size()) == expected;
}

CHECK(overlapping_copies) {
  EXPECT(shift_is_right(kPage, 256, 0), true);
  EXPECT(shift_is_right(kPage, 0, 256), true);
  EXPECT(shift_is_right(4 * kG, 256, 0), false);
  EXPECT(shift_is_right(4 * kG, 0, 256), false);
  EXPECT(shift_is_right(4 * kG, 0, 0), true);
}

CHECK(fills) {
  const Address device = plain(64);
  OK(cuMemsetD16(device + 2, 0x0201, 2));
  EXPECT(read(device, 8) == Bytes({0, 0, 1, 2, 1, 2, 0, 0}), true);
  EXPECT(cuMemsetD16(device + 1, 0, 2), 1);
  EXPECT(cuMemsetD32(device + 2, 0, 2), 1);
  EXPECT(cuMemsetD2D32(device, 10, 0, 1, 2), 1);
  EXPECT(cuMemsetD2D32(device, 10, 0, 1, 1), 0);
  EXPECT(cuMemsetD2D8(device, 4, 0, 8, 2), 1);
  EXPECT(cuMemsetD2D8(device, 4, 0, 8, 1), 0);
  EXPECT(cuMemsetD2D8(device, 0, 0, 8, 2), 1);
  EXPECT(cuMemsetD2D8(device, 7, 0, 3, 4), 0);
  EXPECT(cuMemsetD2D8(device, 60, 0, 4, 2), 0);
  EXPECT(cuMemsetD2D8(device, 60, 0, 5, 2), 1);
  const Address locked = pinned(64);
  OK(cuMemsetD8(locked, 9, 64));
  EXPECT(host(locked)[63], 9);
  EXPECT(cuMemsetD8(registered(kPage, kPage), 9, 64), 0);
  EXPECT(cuMemsetD8(pageable(64), 9, 64), 1);
}

CHECK(arrays) {
  const CUDA_ARRAY_DESCRIPTOR shape{16, 4, CU_AD_FORMAT_UNSIGNED_INT32, 1};
  CUarray array = nullptr;
  OK(cuArrayCreate(&array, &shape));
  Bytes bytes = pattern(512);
  CUDA_MEMCPY2D copy =
      shape_2d({CU_MEMORYTYPE_ARRAY, 0}, {kHost, reinterpret_cast<Address>(bytes.data()), 64}, 64, 4);
  copy.dstArray = array;
  OK(cuMemcpy2D(&copy));
  uint8_t out[4] = {};
  OK(cuMemcpyAtoH(out, array, 8, 4));
  EXPECT(out[0], 8);
  copy.dstY = 1;
  EXPECT(cuMemcpy2D(&copy), 1);
  copy.dstY = copy.srcPitch = 0;
  EXPECT(cuMemcpy2D(&copy), 0);
  copy.srcPitch = 32;
  EXPECT(cuMemcpy2D(&copy), 1);
  OK(cuArrayDestroy(array));
}

RISKY_CHECK(mappings_on_two_devices, kProcess) {
  int devices = 0;
  OK(cuDeviceGetCount(&devices));
  if (devices < 2) skip("it needs two devices");
  CUcontext first = context();
  CUcontext second = nullptr;
  const Address near = blocks("#");
  const Address near_plain = plain(64, 4);
  const Address far = reserve(kG);
  OK(cuDevicePrimaryCtxRetain(&second, 1));
  OK(cuCtxSetCurrent(second));
  map_block(far, 9, 1);
  const Address far_plain = plain(64);
  OK(cuMemcpyDtoD(far_plain, near_plain, 64));
  EXPECT(byte_at(far_plain), 4);
  EXPECT(copy_2d({kDevice, far, 64}, {kDevice, near, 64}, 32, 2), 1);
  OK(cuMemcpyPeer(far, second, near, first, 64));
  EXPECT(byte_at(far), 1);
}

}  // namespace memguard::conformance
