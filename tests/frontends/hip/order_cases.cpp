// Work on several streams. Each faulty case lacks one wait, which its twin has.
#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <string>

#include "tests/frontends/hip/support.h"
#include "tests/frontends/nccl/api.h"
#include "tests/support/hold.h"

using namespace memguard::test;

namespace {

constexpr size_t kSize = 4096;

// Streams that share a hardware queue wait for each other, and a hold would stop both.
const int kOwnQueues = setenv("GPU_MAX_HW_QUEUES", "256", 0);

// Keeps a stream behind the CPU, as real work does.
void hold(StreamHandle stream, void* which = new_hold()) {
  OK(hipStreamAddCallback(
      stream, [](StreamHandle, Error, void* number) { wait_for_release(number); }, which, 0));
}

Event record(StreamHandle stream) {
  Event event = nullptr;
  OK(hipEventCreate(&event));
  OK(hipEventRecord(event, stream));
  return event;
}

void finish(StreamHandle stream) {
  release_holds();
  OK(hipStreamSynchronize(stream));
}

// A reader that nothing orders gets to its end while the writer is still held.
void conclude_read(Error status, StreamHandle reader, bool overtakes) {
  if (overtakes) OK(hipStreamSynchronize(reader));
  finish(reader);
  note_outcome(status);
}

Error queue_copy(Address to, Address from, StreamHandle stream) {
  model().copy(on_device(to), on_device(from), {kSize});
  return hipMemcpyAsync(pointer(to), pointer(from), kSize, kInferred, stream);
}

// One stream writes a buffer and another reads it, with `order` between them. The writer then stays busy.
template <class Order>
void hand_over(bool faulty, StreamHandle writer, StreamHandle reader, Order order) {
  const Address from = device_memory(kSize), middle = device_memory(kSize), to = device_memory(kSize);
  OK(hipDeviceSynchronize());
  hold(writer);
  OK(queue_copy(middle, from, writer));
  order();
  const Error status = queue_copy(to, middle, reader);
  conclude_read(status, reader, faulty);
}

template <class Wait>
void hand_over_after(Wait wait) {
  const StreamHandle writer = new_stream();
  hand_over(false, writer, new_stream(), [&] {
    release_holds();
    wait(writer);
    hold(writer);
  });
}

// Work on the default stream, which is held up through an event, and a copy of its result on another.
template <class Write>
void read_after_default(bool faulty, Write write) {
  StreamHandle reader = nullptr;
  OK(faulty ? hipStreamCreateWithFlags(&reader, kStreamNonBlocking) : hipStreamCreate(&reader));
  const Address from = device_memory(kSize), middle = device_memory(kSize), to = device_memory(kSize);
  StreamHandle slow = new_stream();
  OK(hipDeviceSynchronize());
  hold(slow);
  OK(hipStreamWaitEvent(nullptr, record(slow), 0));
  OK(write(middle, from));
  conclude_read(queue_copy(to, middle, reader), reader, faulty);
}

int all_reduce(Address from, Address to, size_t bytes, StreamHandle stream) {
  static auto* const function = reinterpret_cast<decltype(&ncclAllReduce)>(
      dlsym(dlopen("$ORIGIN/librccl.so", RTLD_LAZY), "ncclAllReduce"));
  static int communicator = 0;
  return function(pointer(from), pointer(to), bytes, kNcclBytes, kNcclSum,
                  reinterpret_cast<Communicator>(&communicator), reinterpret_cast<NcclStream>(stream));
}

}  // namespace

CASE_AND_TWIN(read_before_the_other_stream_has_written) {
  const StreamHandle writer = new_stream(), reader = new_stream();
  hand_over(faulty, writer, reader, [&] {
    if (!faulty) OK(hipStreamWaitEvent(reader, record(writer), 0));
  });
}

// Only a blocking stream follows the default one.
CASE_AND_TWIN(read_after_the_default_stream) {
  read_after_default(faulty, [](Address to, Address from) { return queue_copy(to, from, nullptr); });
}

// These two have no `Async` in their names, and return before their work is done.
CASE_AND_TWIN(read_after_a_plain_fill) {
  read_after_default(faulty, [](Address to, Address) {
    model().fill(on_device(to), {kSize}, 2);
    return hipMemset(pointer(to), 2, kSize);
  });
}

CASE_AND_TWIN(read_after_a_plain_copy_within_the_device) {
  read_after_default(faulty,
                     [](Address to, Address from) { return copy(on_device(to), on_device(from), kSize); });
}

CASE_AND_TWIN(graph_before_its_input) {
  const Address from = device_memory(kSize), middle = device_memory(kSize), to = pinned_memory(kSize);
  const std::string before(static_cast<const char*>(pointer(to)), kSize);
  const StreamHandle writer = new_stream(), reader = new_stream();
  const Captured captured =
      capture(reader, [&] { return hipMemcpyAsync(pointer(to), pointer(middle), kSize, kInferred, reader); });
  hold(writer);
  OK(queue_copy(middle, from, writer));
  if (!faulty) OK(hipStreamWaitEvent(reader, record(writer), 0));
  model().copy(on_host(to), on_device(middle), {kSize});
  const Error status = hipGraphLaunch(captured.graph, reader);
  // A wait for a graph needs the runtime's thread for callbacks, which the hold has. So look for its bytes.
  while (faulty && status == 0 && std::memcmp(before.data(), pointer(to), kSize) == 0) usleep(1000);
  conclude_read(status, reader, false);
}

CASE_AND_TWIN(unmap_under_a_copy) {
  const Address block = mapped_memory("#"), to = device_memory(kSize);
  const StreamHandle stream = new_stream();
  hold(stream);
  OK(queue_copy(to, block, stream));
  if (!faulty) finish(stream);
  model().forget(block, 1);
  const Error status = hipMemUnmap(pointer(block), kBlock);
  release_holds();
  note_outcome(status);
}

CASE_AND_TWIN(pinned_source_reused) {
  const Address staging = pinned_memory(kSize), to = device_memory(kSize);
  const StreamHandle stream = new_stream();
  hold(stream, new_hold_before_an_upload());
  const Error status = queue_copy(to, staging, stream);
  if (!faulty) finish(stream);
  std::memset(pointer(staging), 2, kSize);
  model().fill(on_host(staging), {kSize}, 2);
  release_holds_at_a_finding();
  OK(hipStreamSynchronize(stream));
  note_outcome(status);
}

CASE(ordered_by_a_stream_wait) {
  hand_over_after([](StreamHandle writer) { OK(hipStreamSynchronize(writer)); });
}

CASE(ordered_by_an_event_wait) {
  hand_over_after([](StreamHandle writer) { OK(hipEventSynchronize(record(writer))); });
}

CASE(ordered_by_a_device_wait) {
  hand_over_after([](StreamHandle) { OK(hipDeviceSynchronize()); });
}

CASE(ordered_by_a_free) {
  hand_over_after([](StreamHandle) { OK(hipFree(pointer(untouched_device_memory(64)))); });
}

CASE(ordered_by_polling) {
  hand_over_after([](StreamHandle writer) {
    hold(writer);
    const Event event = record(writer);
    note("first_answer", hipEventQuery(event));
    note("left_by_it", hipGetLastError());
    release_holds();
    while (hipEventQuery(event) == kNotReady) usleep(1000);
  });
}

CASE(ordered_by_a_callback) {
  hand_over_after([](StreamHandle writer) {
    std::atomic<bool> done = false;
    OK(hipStreamAddCallback(
        writer, [](StreamHandle, Error, void* flag) { *static_cast<std::atomic<bool>*>(flag) = true; }, &done,
        0));
    while (!done) usleep(1000);
  });
}

CASE(ordered_by_the_end_of_the_stream) {
  const StreamHandle writer = new_stream();
  hand_over(false, writer, new_stream(), [&] {
    release_holds();
    OK(hipStreamDestroy(writer));
  });
}

CASE_AND_TWIN(collective_past_an_allocation) {
  const Address from = device_memory(kSize), to = device_memory(faulty ? kSize - 1 : kSize);
  CHECK_EQ(hipSetDevice(99), kInvalidDevice);
  note("result", all_reduce(from, to, kSize, nullptr));
  note("unread", hipGetLastError());
}

CASE(result_of_a_collective_read_too_early) {
  const Address from = device_memory(kSize), middle = device_memory(kSize), to = device_memory(kSize);
  const StreamHandle stream = new_stream();
  hold(stream);
  OK(all_reduce(from, middle, kSize, stream));
  const Error status = queue_copy(to, middle, new_stream());
  release_holds();
  note_outcome(status);
}
