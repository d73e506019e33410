// Registered host memory whose pages the program replaces.
#include <sys/mman.h>
#include <sys/time.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <thread>

#include "tests/support/cuda_scene.h"

using namespace memguard::test;

namespace {

constexpr std::size_t kPage = 4096;
constexpr std::size_t kFrame = 16 * kPage;
constexpr int kReadWrite = PROT_READ | PROT_WRITE;

void* map_pages(Address wanted, std::size_t size, int flags) {
  return mmap(pointer(wanted), size, kReadWrite, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
}

// A registered buffer. Its twin is unregistered before its pages go.
struct Frame {
  Frame(Scene& owner, bool faulty, std::size_t bytes = kFrame, std::size_t more = 0)
      : scene(owner), size(bytes), address(owner.pageable(bytes + more)) {
    if (faulty) {
      scene.register_host(address, size);
    } else {
      OK(cuMemHostRegister(pointer(address), size, 0));
      OK(cuMemHostUnregister(pointer(address)));
    }
  }

  // Maps new pages where there are none, and gives all of the buffer new bytes.
  Address refill(std::size_t offset, std::size_t bytes, std::size_t more = 0) const {
    if (bytes != 0) CHECK(map_pages(address + offset, bytes, MAP_FIXED_NOREPLACE) != MAP_FAILED);
    scene.model.forget(address, 1);
    scene.model.watch(Label::kHost, address, size + more);
    return address;
  }

  Scene& scene;
  std::size_t size;
  Address address;
};

}  // namespace

Address next_frame(Scene& scene, bool faulty, std::size_t size = kFrame, std::size_t more = 0) {
  const Frame frame(scene, faulty, size, more);
  OK(munmap(pointer(frame.address), size));
  return frame.refill(0, size, more);
}

CASE_AND_TWIN(upload) {
  Scene scene;
  const Address to = scene.device(kFrame);
  scene.blocking({on_device(to + 64), on_host(next_frame(scene, faulty) + 5), {kFrame - 128}}, copy_1d);
}

CASE_AND_TWIN(download_of_rows) {
  Scene scene;
  const Address from = scene.device(kFrame);
  scene.blocking({on_host(next_frame(scene, faulty) + 5, 1000), on_device(from, 512), {300, 60}}, copy_2d);
}

CASE(queued_upload) {
  Scene scene;
  const Address to = scene.device(kFrame);
  const Copy copy{on_device(to), on_host(next_frame(scene, true)), {kFrame}};
  scene.model.copy(copy.to, copy.from, copy.extent);
  const Gate gate(scene.stream);
  const CUresult result = copy_1d(copy, scene.stream);
  gate.open();
  scene.conclude(result);
}

CASE(queued_download) {
  Scene scene;
  const Address from = scene.device(kFrame);
  scene.ordered({on_host(next_frame(scene, true)), on_device(from), {kFrame}}, copy_1d);
}

CASE(upload_too_large_for_pinned_scratch) {
  constexpr std::size_t kLarge = 33 * kMiB;
  Scene scene;
  const Address to = scene.device(kLarge);
  scene.blocking({on_device(to), on_host(next_frame(scene, true, kLarge)), {kLarge}}, copy_1d);
}

CASE(download_into_a_larger_frame) {
  Scene scene;
  const Address from = scene.device(2 * kFrame);
  scene.blocking({on_host(next_frame(scene, true, kFrame, kFrame)), on_device(from), {2 * kFrame}}, copy_1d);
}

CASE_AND_TWIN(fixed_mapping) {
  Scene scene;
  const Address to = scene.device(kFrame);
  const Frame frame(scene, faulty);
  CHECK(map_pages(frame.address + kPage, 1, MAP_FIXED) != MAP_FAILED);
  scene.blocking({on_device(to), on_host(frame.refill(0, 0)), {kFrame}}, copy_1d);
}

CASE(moved_away) {
  Scene scene;
  const Address to = scene.device(kFrame);
  const Frame frame(scene, true);
  void* elsewhere = map_pages(0, kFrame, 0);
  CHECK(mremap(pointer(frame.address), kFrame, kFrame, MREMAP_MAYMOVE | MREMAP_FIXED, elsewhere) ==
        elsewhere);
  scene.blocking({on_device(to), on_host(frame.refill(0, kFrame)), {kFrame}}, copy_1d);
}

CASE(moved_onto) {
  Scene scene;
  const Address to = scene.device(kFrame);
  const Frame frame(scene, true);
  CHECK(mremap(map_pages(0, kFrame, 0), kFrame, kFrame, MREMAP_MAYMOVE | MREMAP_FIXED,
               pointer(frame.address)) != MAP_FAILED);
  scene.blocking({on_device(to), on_host(frame.refill(0, 0)), {kFrame}}, copy_1d);
}

// The twin stays within the part that is left.
CASE_AND_TWIN(shrunk) {
  Scene scene;
  const Address to = scene.device(kFrame);
  const Frame frame(scene, true);
  CHECK(mremap(pointer(frame.address), kFrame, kPage + 1, 0) != MAP_FAILED);
  scene.blocking(
      {on_device(to), on_host(frame.refill(2 * kPage, kFrame - 2 * kPage)), {2 * kPage + (faulty ? 1 : 0)}},
      copy_1d);
}

CASE(nothing_in_its_place) {
  Scene scene;
  const Address to = scene.device(kFrame);
  const Frame frame(scene, true);
  CHECK(mmap(pointer(frame.address), kFrame, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) !=
        MAP_FAILED);
  note("result", cuMemcpyHtoD(to, pointer(frame.address), kFrame));
}

CASE(captured_upload) {
  Scene scene;
  const Address to = scene.device(kFrame);
  const Address from = next_frame(scene, true);
  begin_capture(scene.stream);
  note("result", cuMemcpyHtoDAsync(to, pointer(from), kFrame, scene.stream));
  OK(cuGraphDestroy(end_capture(scene.stream)));
}

CASE(middle_of_a_trimmed_buffer) {
  Scene scene;
  const Address to = scene.device(kFrame);
  const Frame frame(scene, true);
  for (const std::size_t end : {std::size_t{0}, kFrame - kPage})
    CHECK(map_pages(frame.address + end, kPage, MAP_FIXED) != MAP_FAILED);
  scene.blocking({on_device(to), on_host(frame.refill(0, 0) + kPage), {kFrame - 2 * kPage}}, copy_1d);
}

CASE(registered_anew) {
  Scene scene;
  const Address to = scene.device(kFrame);
  const Address frame = next_frame(scene, true);
  OK(cuMemHostUnregister(pointer(frame)));
  OK(cuMemHostRegister(pointer(frame), kFrame, 0));
  scene.blocking({on_device(to), on_host(frame), {kFrame}}, copy_1d);
}

CASE(failed_unmap) {
  Scene scene;
  const Address to = scene.device(kFrame);
  const Frame frame(scene, true);
  CHECK_EQ(munmap(pointer(frame.address + 1), kPage), -1);
  note("errno", errno);
  scene.blocking({on_device(to), on_host(frame.address), {kFrame}}, copy_1d);
}

// Handlers replace pages while their own thread and another are changing the table. Each page is then
// uploaded once.
CASE(unmaps_in_signal_handlers) {
  constexpr std::size_t kPages = 200;
  static Address pages = 0;
  static std::atomic<std::size_t> replaced;
  Scene scene;
  const Address to = scene.device(2 * kPages);
  const Frame frame(scene, false, 2 * kPages * kPage);
  pages = frame.address;
  for (std::size_t i = 0; i < kPages; ++i) scene.register_host(pages + 2 * i * kPage, kPage);
  CUcontext context = use_device(0);
  const auto churn = [&] {
    cuCtxSetCurrent(context);
    while (replaced < kPages) free_device(allocate_device(64));
  };
  std::thread other(churn);
  signal(SIGALRM, [](int) {
    static std::atomic<std::size_t> next;
    if (const std::size_t i = next++; i < kPages) {
      map_pages(pages + 2 * i * kPage, kPage, MAP_FIXED);
      ++replaced;
    }
  });
  const itimerval often{{0, 300}, {0, 300}};
  const itimerval never{};
  OK(setitimer(ITIMER_REAL, &often, nullptr));
  churn();
  OK(setitimer(ITIMER_REAL, &never, nullptr));
  other.join();
  frame.refill(0, 0);
  CUresult result = CUDA_SUCCESS;
  for (std::size_t i = 0; i < kPages; ++i) {
    const Copy copy{on_device(to + 2 * i), on_host(pages + 2 * i * kPage), {2}};
    scene.model.copy(copy.to, copy.from, copy.extent);
    result = copy_1d(copy, nullptr);
  }
  scene.conclude(result);
}
