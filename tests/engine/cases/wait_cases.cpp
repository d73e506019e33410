// How long memguard waits: behind kernels that wait for the program, and behind work that ends by itself.
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <thread>

#include "tests/support/cuda_scene.h"
#include "tests/support/kernels.h"
#include "tests/support/stream_scene.h"
#include "tests/support/torch_kernels.h"

using namespace memguard::test;

namespace {

struct Flagged : Pair {
  Flagged() {
    set_flag(second, 0);  // nothing may be loaded once a kernel waits
    finish();
  }
  void await(CUstream stream, Address word) const { OK(launch_with(await_flag, stream, word)); }
  void set_flag(CUstream stream, unsigned value) const { OK(cuMemsetD32Async(flag, value, 1, stream)); }

  CUfunction await_flag = load_function(kAwaitFlag);
  Address flag = filled(0, 4);
};

// Counts the rounds in which memguard waits, by a hold that is on no stream.
template <class Round>
void note_rounds_with_a_wait(int rounds, const Round& round) {
  int count = 0;
  for (int i = 0; i < rounds; ++i) {
    take_waits_for_holds();
    new_hold();
    round();
    count += take_waits_for_holds() != 0;
    release_holds();
  }
  note("rounds_with_a_wait", count);
}

void hand_over_by_a_flag(bool consumer_first) {
  const Flagged pair;
  CUresult result = CUDA_SUCCESS;
  const auto consume = [&] {
    pair.await(pair.second, pair.flag);
    result = pair.read(pair.second);
  };
  if (consumer_first) consume();
  pair.write_late(pair.first);
  OK(launch_with(pair.store, pair.first, pair.flag, 1U));
  if (!consumer_first) consume();
  pair.expect_written(result);
}

}  // namespace

// The fill is queued first and runs last, since the kernel before it waits for what follows the read.
CASE(fill_behind_a_waiting_kernel) {
  const Flagged pair;
  bool right = true;
  unsigned char value = 1;
  note_rounds_with_a_wait(4, [&] {
    pair.await(pair.first, pair.flag);
    OK(cuMemsetD8Async(pair.buffer, value + 1, kBuffer, pair.first));
    OK(pair.read(pair.second));
    pair.set_flag(pair.second, 1);
    right = contents(pair.out) == Bytes(kBuffer, value++) && right;
    pair.set_flag(pair.second, 0);
    finish();
  });
  conclude(CUDA_SUCCESS, right);
}

// The same, while another thread is stuck in a launch on that stream, so that a call on it could block.
CASE(fill_in_a_full_queue) {
  const Flagged pair;
  CUfunction step = load_kernel("step", ".param .u32 number");
  pair.await(pair.first, pair.flag);
  OK(cuMemsetD8Async(pair.buffer, 7, kBuffer, pair.first));
  std::atomic<int> launches = 0;
  std::jthread launcher([&] {
    use_device(0);
    for (; launches < 3000; ++launches) launch_with(step, pair.first, 1U);
  });
  for (int seen = 0; seen == 0 || seen != launches; usleep(10'000)) seen = launches;
  const CUresult result = pair.read(pair.second);
  pair.set_flag(pair.second, 1);
  launcher.join();
  conclude(result, contents(pair.out) == Bytes(kBuffer, 1) && contents(pair.buffer) == Bytes(kBuffer, 7));
}

// The upload is all of the kernel's allocation.
CASE(mail) {
  const Flagged pair;
  const Address box = filled(0, 64);
  const unsigned char* letter = pinned(7);
  note_rounds_with_a_wait(1, [&] {
    pair.await(pair.first, box);
    OK(cuMemcpyHtoDAsync(box, letter, 64, pair.second));
  });
  conclude(CUDA_SUCCESS, contents(box, 64) == Bytes(64, 7));
}

CASE(flag_with_the_producer_first) { hand_over_by_a_flag(false); }

CASE(flag_with_the_consumer_first) { hand_over_by_a_flag(true); }

// The CPU fills the source after the upload is queued, and then lets it go.
CASE(upload_behind_a_doorbell) {
  const Flagged pair;
  auto* bell = reinterpret_cast<unsigned*>(pinned(0, 4));
  unsigned char* staging = pinned(0);
  bool right = true;
  unsigned char value = 0;
  note_rounds_with_a_wait(3, [&] {
    *bell = 0;
    pair.await(pair.first, address_of(bell));
    OK(cuMemcpyHtoDAsync(pair.out, staging, kBuffer, pair.first));
    std::memset(staging, ++value, kBuffer);
    std::atomic_ref(*bell).store(1);
    OK(cuStreamSynchronize(pair.first));
    right = contents(pair.out) == Bytes(kBuffer, value) && right;
  });
  conclude(CUDA_SUCCESS, right);
}

// The CPU learns from managed memory that the fill is over, while its stream is still busy.
CASE(flag_in_managed_memory) {
  const Flagged pair;
  CUdeviceptr managed = 0;
  OK(cuMemAllocManaged(&managed, 4, CU_MEM_ATTACH_GLOBAL));
  const std::atomic_ref done(*static_cast<unsigned*>(pointer(managed)));
  done = 0;
  OK(cuMemsetD8Async(pair.buffer + 100, 7, 200, pair.first));
  OK(launch_with(pair.store, pair.first, managed, 1U));
  hold(pair.first);
  while (done == 0) CHECK_EQ(cuStreamQuery(pair.first), CUDA_ERROR_NOT_READY);  // the simulator needs asking
  pair.read_and_conclude();
}

// The kernel has the other half of the allocation, which one proof shows.
CASE(download_beside_a_kernel) {
  const Pair pair;
  bool right = true;
  note_rounds_with_a_wait(4, [&] {
    Bytes host(kBuffer / 2);
    hold(pair.first);
    OK(launch_with(pair.store, pair.first, pair.buffer + kBuffer / 2, 9U));
    OK(cuMemcpyDtoH(host.data(), pair.buffer, host.size()));
    right = right && host == Bytes(host.size(), 1);
    finish();
  });
  conclude(CUDA_SUCCESS, right);
}

// A kernel that could have waited has not, and what holds the stream up ends by itself.
CASE_AND_TWIN(race_behind_a_kernel_that_has_ended) {
  const Pair pair(faulty);
  OK(launch_with(pair.store, pair.first, filled(0, 4), 1U));
  pair.write_late(pair.first);
  pair.order_unless_faulty();
  pair.read_and_conclude();
}

// A host function waits for this thread, so memguard's wait cannot end. Then the same kernel races elsewhere.
CASE(stuck_stream_and_then_a_race) {
  const Pair pair(true);
  const TorchKernels torch;
  const Gate gate(pair.first);
  note_rounds_with_a_wait(3, [&] {
    OK(torch.fill(pair.first, pair.buffer, 1, 0x01010101));
    OK(pair.read(pair.second));
  });
  gate.open();
  finish();
  hold(pair.first);
  OK(torch.fill(pair.first, pair.buffer + 64, 1, 0x09090909));
  const CUresult result = cuMemcpyDtoDAsync(pair.out, pair.buffer, kBuffer, pair.second);
  pair.overtake(pair.second);
  conclude(result, contents(pair.out) == pattern(1, 64, 4, 9));
}
