// Work on several streams. Each faulty case lacks one wait, which its twin has.
#include <dlfcn.h>
#include <unistd.h>

#include <cstring>

#include "tests/frontends/hip/support.h"
#include "tests/frontends/nccl/api.h"

using namespace memguard::test;

namespace {

constexpr size_t kSize = 4096;

// Keeps a stream behind the CPU, as real work does.
void delay(StreamHandle stream) {
  OK(hipStreamAddCallback(
      stream, [](StreamHandle, Error, void*) { usleep(100'000); }, nullptr, 0));
}

Event record(StreamHandle stream) {
  Event event = nullptr;
  OK(hipEventCreate(&event));
  OK(hipEventRecord(event, stream));
  return event;
}

Error queue_copy(Address to, Address from, StreamHandle stream) {
  model().copy(on_device(to), on_device(from), {kSize});
  return hipMemcpyAsync(pointer(to), pointer(from), kSize, kInferred, stream);
}

// One stream writes a buffer and another reads it, with `order` between them. The writer then stays busy.
template <class Order>
void hand_over(StreamHandle writer, StreamHandle reader, Order order) {
  const Address from = device_memory(kSize), middle = device_memory(kSize), to = device_memory(kSize);
  OK(hipDeviceSynchronize());
  delay(writer);
  OK(queue_copy(middle, from, writer));
  order();
  const Error status = queue_copy(to, middle, reader);
  OK(hipStreamSynchronize(reader));
  note_outcome(status);
}

template <class Wait>
void hand_over_after(Wait wait) {
  const StreamHandle writer = new_stream();
  hand_over(writer, new_stream(), [&] {
    wait(writer);
    delay(writer);
  });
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
  hand_over(writer, reader, [&] {
    if (!faulty) OK(hipStreamWaitEvent(reader, record(writer), 0));
  });
}

// Only a blocking stream follows the default one.
CASE_AND_TWIN(read_after_the_default_stream) {
  StreamHandle reader = nullptr;
  OK(faulty ? hipStreamCreateWithFlags(&reader, kStreamNonBlocking) : hipStreamCreate(&reader));
  const Address from = device_memory(kSize), middle = device_memory(kSize), to = device_memory(kSize);
  StreamHandle slow = new_stream();
  OK(hipDeviceSynchronize());
  delay(slow);
  OK(hipStreamWaitEvent(nullptr, record(slow), 0));
  OK(queue_copy(middle, from, nullptr));
  const Error status = queue_copy(to, middle, reader);
  OK(hipStreamSynchronize(reader));
  note_outcome(status);
}

CASE_AND_TWIN(graph_before_its_input) {
  const Address from = device_memory(kSize), middle = device_memory(kSize), to = device_memory(kSize);
  const StreamHandle writer = new_stream(), reader = new_stream();
  const Captured captured =
      capture(reader, [&] { return hipMemcpyAsync(pointer(to), pointer(middle), kSize, kInferred, reader); });
  delay(writer);
  OK(queue_copy(middle, from, writer));
  if (!faulty) OK(hipStreamWaitEvent(reader, record(writer), 0));
  model().copy(on_device(to), on_device(middle), {kSize});
  const Error status = hipGraphLaunch(captured.graph, reader);
  OK(hipStreamSynchronize(reader));
  note_outcome(status);
}

CASE_AND_TWIN(unmap_under_a_copy) {
  const Address block = mapped_memory("#"), to = device_memory(kSize);
  const StreamHandle stream = new_stream();
  delay(stream);
  OK(queue_copy(to, block, stream));
  if (!faulty) OK(hipStreamSynchronize(stream));
  model().forget(block, 1);
  const Error status = hipMemUnmap(pointer(block), kBlock);
  note_outcome(status);
}

CASE_AND_TWIN(pinned_source_reused) {
  const Address staging = pinned_memory(kSize), to = device_memory(kSize);
  const StreamHandle stream = new_stream();
  delay(stream);
  const Error status = queue_copy(to, staging, stream);
  if (!faulty) OK(hipStreamSynchronize(stream));
  std::memset(pointer(staging), 2, kSize);
  model().fill(on_host(staging), {kSize}, 2);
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
    const Event event = record(writer);
    note("first_answer", hipEventQuery(event));
    note("left_by_it", hipGetLastError());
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
  hand_over(writer, new_stream(), [&] { OK(hipStreamDestroy(writer)); });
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
  delay(stream);
  OK(all_reduce(from, middle, kSize, stream));
  note_outcome(queue_copy(to, middle, new_stream()));
}
