// Correct programs whose kernels wait for the CPU or for each other, and a race that only the runtime can
// make.
#include <unistd.h>

#include <array>
#include <atomic>
#include <thread>

#include "tests/gpu/runtime_scene.h"

using namespace memguard::test;

// Variables, so that they change no kernel's arguments.
__device__ int given_up;
__device__ volatile int* turns;
__device__ int lookup_table[1024];

__device__ long long milliseconds() {
  long long nanoseconds = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
  return nanoseconds / 1'000'000;
}

// It outlasts memguard's short wait by far, and gives up before the long one would.
template <class Condition>
__device__ void spin_until(Condition holds) {
  for (const long long start = milliseconds(); !holds();) {
    if (milliseconds() - start < 2500) continue;
    given_up = 1;
    return;
  }
  __threadfence_system();
}

__global__ void await_count(const volatile int* counter, int count) {
  spin_until([=] { return *counter >= count; });
}

__global__ void count_up(int* counter) {
  __threadfence_system();
  volatile int* shared = counter;
  *shared = *shared + 1;
}

__global__ void arrive(int* counter) { atomicAdd(counter, 1); }

__global__ void serve(const volatile int* request, const volatile int* ready, int* sum) {
  spin_until([=] { return *ready != 0; });
  *sum += request[1];
}

__global__ void accumulate(const int* in, int* sum) { *sum += *in; }

__global__ void nothing() {}

__global__ void search(volatile int* progress, const volatile int* stop) {
  spin_until([=] {
    *progress = *progress + 1;
    return *stop != 0;
  });
}

// Tells the CPU that its input has arrived, and runs on until the CPU has queued the next.
__global__ void take_turn(const int* in, int* sum, int turn) {
  *sum += *in;
  turns[0] = turn;
  spin_until([=] { return turns[1] >= turn; });
}

struct Halves {
  const int* each[2];
  int* sum;
};

__global__ void accumulate_half(Halves halves, int which) { *halves.sum += *halves.each[which]; }

namespace {

void conclude(bool right) {
  int gave_up = 0;
  const int zero = 0;
  OK(cudaMemcpyFromSymbol(&gave_up, given_up, sizeof gave_up));
  OK(cudaMemcpyToSymbol(given_up, &zero, sizeof zero));
  note("gave_up", gave_up);
  note("bytes", right ? "right" : "wrong");
}

void hand_over_by_a_flag(bool consumer_first) {
  int *buffer = device_ints(512), *flag = device_ints(1);
  int *in = pinned_ints(512, 9), *out = pinned_ints(512);
  cudaStream_t producer = new_stream(), consumer = new_stream();
  const auto consume = [&] {
    await_count<<<1, 1, 0, consumer>>>(flag, 1);
    OK(cudaMemcpyAsync(out, buffer, 512 * sizeof(int), cudaMemcpyDeviceToHost, consumer));
  };
  if (consumer_first) consume();
  hold(producer);
  upload(buffer, in, 512, producer);
  count_up<<<1, 1, 0, producer>>>(flag);
  if (!consumer_first) consume();
  conclude(contents(out, 512) == std::vector<int>(512, 9));
}

}  // namespace

// One upload is the whole of the kernel's allocation, and has both the request and the flag.
CASE(mailbox) {
  int *box = device_ints(4), *sum = device_ints(1), *letter = pinned_ints(4, 21);
  cudaStream_t server = new_stream(), feeder = new_stream();
  serve<<<1, 1, 0, server>>>(box, box + 3, sum);
  upload(box, letter, 4, feeder);
  conclude(contents(sum)[0] == 21);
}

// Another thread is stuck in a launch on the server's stream, so a call on that stream could block.
CASE(mailbox_behind_a_full_queue) {
  int *request = device_ints(256), *ready = device_ints(1), *sum = device_ints(1),
      *host = pinned_ints(256, 21);
  cudaStream_t server = new_stream(), feeder = new_stream();
  serve<<<1, 1, 0, server>>>(request, ready, sum);
  std::atomic<int> launches = 0;
  std::jthread launcher([&] {
    for (; launches < 4000; ++launches) nothing<<<1, 1, 0, server>>>();
  });
  for (int seen = 0; seen == 0 || seen != launches; usleep(20'000)) seen = launches;
  upload(request, host, 256, feeder);
  upload(ready, host, 1, feeder);
  launcher.join();
  conclude(contents(sum)[0] == 21);
}

CASE(kernels_meet) {
  int* arrivals = device_ints(1);
  std::array<cudaStream_t, 7> streams{};
  for (cudaStream_t& stream : streams) stream = new_stream();
  await_count<<<1, 1, 0, streams[0]>>>(arrivals, 6);
  for (size_t i = 1; i < streams.size(); ++i) arrive<<<1, 1, 0, streams[i]>>>(arrivals);
  conclude(contents(arrivals)[0] == 6);
}

CASE(flag_with_the_producer_first) { hand_over_by_a_flag(false); }

CASE(flag_with_the_consumer_first) { hand_over_by_a_flag(true); }

CASE(progress_is_polled) {
  int *progress = device_ints(1), *stop = device_ints(1), *one = pinned_ints(1, 1);
  cudaStream_t worker = new_stream(), monitor = new_stream();
  search<<<1, 1, 0, worker>>>(progress, stop);
  int seen = 0;
  for (int polls = 0; polls < 40 || seen == 0; ++polls) {
    OK(cudaMemcpyAsync(&seen, progress, sizeof seen, cudaMemcpyDeviceToHost, monitor));
    OK(cudaStreamSynchronize(monitor));
  }
  upload(stop, one, 1, monitor);
  conclude(contents(progress)[0] >= seen);
}

// The CPU fills the source after the upload is queued, and then lets it go.
CASE(upload_behind_a_doorbell) {
  constexpr size_t kCount = 1 << 16;
  int *bell = pinned_ints(1), *staging = pinned_ints(kCount), *in = device_ints(kCount),
      *sum = device_ints(1);
  cudaStream_t stream = new_stream();
  for (int step = 1; step <= 4; ++step) {
    await_count<<<1, 1, 0, stream>>>(bell, step);
    upload(in, staging, kCount, stream);
    accumulate<<<1, 1, 0, stream>>>(in, sum);
    std::fill_n(staging, kCount, step);
    std::atomic_ref(*bell) = step;
    OK(cudaStreamSynchronize(stream));
  }
  conclude(contents(sum)[0] == 1 + 2 + 3 + 4);
}

// The CPU learns that an upload is over from a flag that no argument names.
CASE(flag_through_a_variable) {
  int *flags = pinned_ints(2), *staging = pinned_ints(1024), *in = device_ints(1024), *sum = device_ints(1);
  OK(cudaMemcpyToSymbol(turns, &flags, sizeof flags));
  OK(cudaDeviceSynchronize());
  cudaStream_t stream = new_stream();
  for (int turn = 1; turn <= 4; ++turn) {
    std::fill_n(staging, 1024, turn);
    upload(in, staging, 1024, stream);
    take_turn<<<1, 1, 0, stream>>>(in, sum, turn);
    std::atomic_ref(flags[1]) = turn - 1;
    while (std::atomic_ref(flags[0]) != turn) std::this_thread::yield();
  }
  std::atomic_ref(flags[1]) = 4;
  conclude(contents(sum)[0] == 1 + 2 + 3 + 4);
}

// The CPU learns from managed memory that a fill is over, while that stream is still busy.
CASE(flag_in_managed_memory) {
  int *buffer = device_ints(512, 1), *out = device_ints(512, 1), *flag = nullptr;
  OK(cudaMallocManaged(&flag, sizeof *flag));
  *flag = 0;
  cudaStream_t first = new_stream(), second = new_stream();
  OK(cudaMemsetAsync(buffer, 0, 512 * sizeof(int), first));
  count_up<<<1, 1, 0, first>>>(flag);
  await_count<<<1, 1, 0, first>>>(flag, 2);
  while (std::atomic_ref(*flag) != 1) usleep(1000);
  OK(cudaMemcpyAsync(out, buffer, 512 * sizeof(int), cudaMemcpyDeviceToDevice, second));
  std::atomic_ref(*flag) = 2;
  conclude(contents(out, 512) == std::vector<int>(512, 0));
}

// The kernel's struct has both halves, and it uses the one that is not being uploaded.
CASE(double_buffer_in_a_struct) {
  int *halves[] = {device_ints(4096), device_ints(4096)}, *sum = device_ints(1), *host = pinned_ints(4096, 1);
  cudaStream_t copier = new_stream(), worker = new_stream();
  std::array<cudaEvent_t, 2> used{};
  for (cudaEvent_t& event : used) OK(cudaEventCreate(&event));
  hold(worker);
  for (int i = 0; i < 12; ++i) {
    OK(cudaStreamWaitEvent(copier, used[i % 2]));
    upload(halves[i % 2], host, 4096, copier);
    order(copier, worker);
    accumulate_half<<<1, 1, 0, worker>>>({{halves[0], halves[1]}, sum}, i % 2);
    OK(cudaEventRecord(used[i % 2], worker));
  }
  conclude(contents(sum)[0] == 12);
}

CASE_AND_TWIN(upload_to_a_variable) {
  std::vector<int> expected(1024, 1);
  int *out = device_ints(1024), *host = pinned_ints(100, 7), *table = nullptr;
  OK(cudaMemcpyToSymbol(lookup_table, expected.data(), sizeof lookup_table));
  OK(cudaGetSymbolAddress(reinterpret_cast<void**>(&table), lookup_table));
  OK(cudaDeviceSynchronize());
  cudaStream_t first = new_stream(), second = new_stream();
  hold(first);
  OK(cudaMemcpyAsync(table + 10, host, 100 * sizeof(int), cudaMemcpyDefault, first));
  if (!faulty) order(first, second);
  OK(cudaMemcpyAsync(out, table, sizeof lookup_table, cudaMemcpyDefault, second));  // later
  if (faulty) OK(cudaStreamSynchronize(second));
  std::fill_n(&expected[10], 100, 7);
  conclude(contents(out, 1024) == expected);
}

// The driver writes this error to CUDA_LOG_FILE, which shows that the file is in use.
CASE(launch_of_too_many_threads) {
  nothing<<<1, 4096>>>();
  CHECK(cudaGetLastError() != cudaSuccess);
}
