// Device memory for cases in which the CPU touches it.
#pragma once

#include <cstdint>
#include <cstring>
#include <vector>

#include "tests/support/cuda_calls.h"

namespace memguard::test {

using Bytes = std::vector<std::uint8_t>;
inline constexpr std::size_t kHostPage = 4096;

template <class T = std::uint8_t>
T* cpu(Address address) {
  return reinterpret_cast<T*>(address);
}

// Its period is no power of two, so that a misplaced page shows.
inline Bytes patterned(std::size_t size, unsigned seed = 1) {
  constexpr std::size_t kPeriod = 251;
  Bytes bytes(size);
  for (std::size_t i = 0; i < std::min(size, kPeriod); ++i)
    bytes[i] = static_cast<std::uint8_t>(i * 7 + seed);
  for (std::size_t done = kPeriod; done < size; done *= 2)
    std::memcpy(&bytes[done], bytes.data(), std::min(done, size - done));
  return bytes;
}

inline Bytes downloaded(Address address, std::size_t size) {
  Bytes bytes(size);
  OK(cuMemcpyDtoH(bytes.data(), address, size));
  return bytes;
}

// The driver's own function. memguard does not see its calls, just as it would not see another process's.
void* unwrapped(const char* symbol);

inline Bytes downloaded_unseen(Address address, std::size_t size) {
  Bytes bytes(size);
  OK(reinterpret_cast<decltype(&cuMemcpyDtoH)>(unwrapped("cuMemcpyDtoH_v2"))(bytes.data(), address, size));
  return bytes;
}

class Buffer {
 public:
  explicit Buffer(std::size_t size, unsigned seed = 1)
      : at(allocate_device(size)), expected(patterned(size, seed)) {
    OK(cuMemcpyHtoD(at, expected.data(), size));
    OK(cuStreamSynchronize(nullptr));  // the upload may return before it has landed
  }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { cuMemFree(at); }

  bool is_as_expected() const { return downloaded(at, expected.size()) == expected; }

  const Address at;
  Bytes expected;  // the case does to these what it does to the device's
};

}  // namespace memguard::test
