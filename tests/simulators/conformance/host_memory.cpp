// The host side of a copy: registered, pinned and pageable.
#include <sys/mman.h>
#include <unistd.h>
#include <cerrno>
#include <cstring>

#include "tests/simulators/conformance/scene.h"

namespace memguard::conformance {

CHECK(leaving_a_registration) {
  const Address device = plain(4 * kPage);
  const Address buffer = registered(4 * kPage, kPage);
  OK(cuMemcpyHtoD(device, host(buffer), kPage));
  EXPECT(cuMemcpyHtoD(device, host(buffer), kPage + 1), 1);
  EXPECT(cuMemcpyDtoH(host(buffer), device, kPage + 1), 1);
  EXPECT(cuMemcpy(pageable(4 * kPage), buffer, kPage + 1), 1);
  about("into the next one");
  OK(cuMemHostRegister(host(buffer + kPage), kPage, 0));
  EXPECT(cuMemcpyHtoD(device, host(buffer), 2 * kPage), 1);
  about("within its page");
  const Address part = registered(kPage, 100);
  EXPECT(cuMemcpyHtoD(device, host(part), 101), 1);
  EXPECT(cuMemcpyHtoD(device, host(part + 100), 100), 0);
  EXPECT(cuMemHostRegister(host(part + 200), 100, 0), 0);
}

CHECK(entering_a_registration) {
  const Address device = plain(3 * kPage);
  const Address buffer = pageable(3 * kPage, 6);
  OK(cuMemHostRegister(host(buffer + kPage), kPage, 0));
  OK(cuMemcpyHtoD(device, host(buffer), kPage + 1));
  OK(cuMemcpyHtoD(device, host(buffer), 3 * kPage));
  EXPECT(read(device, 3 * kPage) == Bytes(3 * kPage, 6), true);
  OK(cuMemcpyDtoH(host(buffer), device, 3 * kPage));
}

CHECK(rows_and_registrations) {
  const End device{.type = kDevice, .address = plain(kPage), .pitch = 64, .slice_rows = 2};
  const Address buffer = registered(4 * kPage, kPage);
  OK(copy_2d(device, {kHost, buffer, kPage - 64}, 64, 2));
  EXPECT(copy_2d(device, {kHost, buffer, kPage - 63}, 64, 2), 1);
  EXPECT(copy_3d(device, {.type = kHost, .address = buffer, .pitch = kPage, .slice_rows = 1}, 64, 1, 2), 1);
  about("only the offset leaves");
  EXPECT(copy_2d(device, {.type = kHost, .address = buffer, .pitch = kPage, .y = 1}, 64, 1), 1);
  about("only the span leaves");
  OK(cuMemHostRegister(host(buffer + 2 * kPage), kPage, 0));
  EXPECT(copy_2d(device, {kHost, buffer, 2 * kPage}, 64, 2), 1);
  about("a pageable base, and an offset row that starts in a registration and leaves it");
  EXPECT(copy_2d(device, {.type = kHost, .address = buffer + kPage, .pitch = kPage, .y = 1}, 64, 2), 0);
}

CHECK(registering) {
  const Address buffer = registered(3 * kPage, 2 * kPage, 3);
  EXPECT(cuMemHostRegister(host(buffer), 2 * kPage, 0), 712);
  EXPECT(cuMemHostRegister(host(buffer + kPage), 2 * kPage, 0), 712);
  EXPECT(cuMemHostRegister(host(pinned(kPage)), kPage, 0), 1);
  EXPECT(cuMemHostRegister(host(plain(kPage)), kPage, 0), 1);
  EXPECT(cuMemHostRegister(host(pageable(kPage)), 0, 0), 1);
  Address alias = 0;
  OK(cuMemHostGetDevicePointer(&alias, host(buffer), 0));
  EXPECT(alias == buffer, true);
  EXPECT(cuMemHostUnregister(host(buffer + kPage)), 1);
  EXPECT(cuMemHostUnregister(host(pinned(kPage))), 1);
  EXPECT(cuMemFreeHost(host(buffer)), 1);
  host(buffer)[1] = 4;
  OK(cuMemHostUnregister(host(buffer)));
  EXPECT(host(buffer)[0] * 10 + host(buffer)[1], 34);
  EXPECT(cuMemHostUnregister(host(buffer)), 713);
}

CHECK(registered_pages_mapped_anew) {
  const Address device = plain(kG);
  const Address buffer = registered(kG, kG);
  std::memset(host(buffer), 1, kG);
  void* fresh =
      mmap(host(buffer), kG, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
  std::memset(fresh, 2, kG);
  OK(cuMemcpyHtoD(device, fresh, kG));
  EXPECT(byte_at(device), 1);
  OK(cuMemHostUnregister(fresh));
  OK(cuMemcpyHtoD(device, fresh, kG));
  EXPECT(byte_at(device), 2);
}

// A copy from the old address is undefined here and in the next check: on an H100 a small one crashes.
RISKY_CHECK(registered_pages_unmapped, kProcess) {
  const Address buffer = registered(kPage, kPage, 1);
  OK(munmap(host(buffer), kPage));
  OK(cuMemHostUnregister(host(buffer)));
}

RISKY_CHECK(registered_pages_moved, kProcess) {
  const Address buffer = registered(kPage, kPage, 1);
  const Address moved = pageable(2 * kPage);
  EXPECT(mremap(host(buffer), kPage, 2 * kPage, MREMAP_MAYMOVE | MREMAP_FIXED, host(moved)) == host(moved),
         true);
  EXPECT(host(moved)[0] * 10 + host(moved)[kPage], 10);
  about("the old address still names the registration");
  host(moved)[0] = 2;
  EXPECT(cuMemHostUnregister(host(moved)), 713);
  OK(cuMemHostUnregister(host(buffer)));
  EXPECT(host(moved)[0], 2);
}

RISKY_CHECK(protected_pinned_pages, kProcess) {
  const Address device = plain(kG, 4);
  CUstream on = stream();
  for (const Address buffer : {pinned(kG), registered(kG, kG)}) {
    OK(mprotect(host(buffer), kG, PROT_NONE));
    OK(cuMemcpyDtoHAsync(host(buffer), device, kG, on));
    OK(cuMemcpyHtoDAsync(device, host(buffer), kG, on));
    OK(cuStreamSynchronize(on));
    OK(mprotect(host(buffer), kG, PROT_READ | PROT_WRITE));
    EXPECT(host(buffer)[kG - 1], 4);
  }
}

CHECK(download_past_a_host_buffer) {
  struct {
    uint8_t buffer[64];
    uint8_t neighbour[64];
  } both{};
  OK(cuMemcpyDtoH(&both, plain(128, 8), 128));
  EXPECT(both.neighbour[63], 8);
}

CHECK(system_call_on_device_memory) {
  int ends[2] = {};
  OK(pipe(ends));
  const Address device = plain(64);
  EXPECT(write(ends[1], host(device), 64) < 0 ? errno : 0, EFAULT);
}

RISKY_CHECK(upload_with_an_unmapped_tail, kProcess) {
  const Address device = plain(2 * kPage);
  const Address buffer = pageable(2 * kPage);
  OK(mprotect(host(buffer + kPage), kPage, PROT_NONE));
  SEGFAULTS(cuMemcpyHtoD(device, host(buffer), 2 * kPage));
}

RISKY_CHECK(upload_from_freed_pinned_memory, kProcess) {
  const Address device = plain(64);
  pinned(64);  // keeps the small block's pages in use
  const Address small = pinned(64, 5);
  const Address large = pinned(4 * kG);
  OK(cuMemFreeHost(host(small)));
  OK(cuMemFreeHost(host(large)));
  EXPECT(cuMemcpyDtoD(device, small, 64), 1);
  EXPECT(cuMemcpyHtoD(device, host(small), 64), 0);
  EXPECT(byte_at(device), 5);
  SEGFAULTS(cuMemcpyHtoD(device, host(large), 64));
}

}  // namespace memguard::conformance
