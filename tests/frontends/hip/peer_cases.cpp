// Copies between the two devices. The test chooses the peer path.
#include "tests/frontends/hip/support.h"

using namespace memguard::test;

CASE(peer_linear) {
  const Side from = on_device(device_memory(kBlock, 0) + 3);
  const Side to = on_device(device_memory(kBlock, 1) + 5);
  model().copy(to, from, {kBlock - 9});
  conclude(hipMemcpyDtoD(pointer(to.base), pointer(from.base), kBlock - 9));
}

CASE(peer_linear_with_device_numbers) {
  const Side from = on_device(device_memory(kBlock, 1));
  const Side to = on_device(device_memory(kBlock, 0));
  model().copy(to, from, {kBlock});
  conclude(hipMemcpyPeer(pointer(to.base), 0, pointer(from.base), 1, kBlock));
}

CASE(peer_linear_larger_than_the_staging_buffers) {
  constexpr size_t kSize = 20 * kMiB + 5;
  conclude(copy(on_device(device_memory(kSize, 1)), on_device(device_memory(kSize, 0)), kSize));
}

CASE(peer_rows) {
  conclude(copy_2d(on_device(device_memory(kBlock, 1) + 1, 256), on_device(device_memory(kBlock, 0), 128),
                   {100, 60}));
}

CASE(peer_rows_to_this_device) {
  conclude(copy_2d(on_device(device_memory(kBlock, 0), 256), on_device(device_memory(kBlock, 1) + 1, 128),
                   {100, 60}));
}

CASE(peer_rows_larger_than_the_staging_buffers) {
  const Side to = on_device(device_memory(20 * kMiB, 1), 20 * kKiB);
  conclude(copy_2d(to, on_device(device_memory(20 * kMiB, 0), 19 * kKiB), {19 * kKiB - 4, 1024}));
}

CASE(peer_slices) {
  const Side to = on_device(device_memory(kBlock, 1), 128, 16).offset(4, 2, 1);
  conclude(copy_3d(to, on_device(device_memory(kBlock, 0), 64, 12).offset(1, 1, 2), {50, 10, 4}));
}

// The copy must see the fill before it, be seen by the download after it, and not wait for the stream.
CASE(peer_rows_in_stream_order) {
  const Side from = on_device(device_memory(kBlock, 1), 128);
  const Side to = on_device(device_memory(kBlock, 0), 256);
  const Side in = on_host(pinned_memory(kBlock));
  const Side out = on_host(pinned_memory(kBlock));
  const StreamHandle stream = new_stream();
  Gate gate(stream);
  OK(hipMemcpyAsync(pointer(from.base), pointer(in.base), kBlock, kHostToDevice, stream));
  model().copy(from, in, {kBlock});
  const Error status = copy_2d(to, from, {100, 60}, stream);
  OK(hipMemcpyAsync(pointer(out.base), pointer(to.base), kBlock, kDeviceToHost, stream));
  model().copy(out, to, {kBlock});
  gate.open();
  note_outcome(status);
}

// Two repairs that are in flight at once must not share a buffer.
CASE(peer_rows_on_two_streams) {
  const Side from[] = {on_device(device_memory(kBlock, 0), 128), on_device(device_memory(kBlock, 0), 128)};
  const Side to[] = {on_device(device_memory(kBlock, 1), 256), on_device(device_memory(kBlock, 1), 256)};
  const StreamHandle streams[] = {new_stream(), new_stream()};
  Error status = kSuccess;
  for (int index = 0; index < 2 && status == kSuccess; ++index) {
    status = copy_2d(to[index], from[index], {100, 60}, streams[index]);
  }
  conclude(status);
}

CASE(peer_rows_under_capture) {
  const Side from = on_device(device_memory(kBlock, 0), 128);
  const Side to = on_device(device_memory(kBlock, 1), 256);
  const StreamHandle stream = new_stream();
  const Captured captured = capture(stream, [&] { return copy_2d(to, from, {100, 6}, stream); });
  note("before_launch", model().look());
  for (const int value : {1, 2}) {
    OK(hipMemsetAsync(pointer(from.base), value, 64, stream));
    model().fill(from, {64}, value);
    model().copy(to, from, {100, 6});
    OK(hipGraphLaunch(captured.graph, stream));
    OK(hipStreamSynchronize(stream));
  }
  note_outcome(captured.status);
}

// In the next three no byte crosses between the devices, but the current device is asked to do the work.

CASE(rows_uploaded_to_the_other_device) {
  conclude(
      copy_2d(on_device(device_memory(kBlock, 1), 256), on_host(pageable_memory(kBlock), 128), {100, 60}));
}

CASE(rows_within_the_other_device) {
  conclude(
      copy_2d(on_device(device_memory(kBlock, 1), 256), on_device(device_memory(kBlock, 1), 128), {100, 60}));
}

CASE(fill_on_the_other_device) {
  const Side target = on_device(device_memory(kBlock, 1) + 8);
  model().fill(target, {64}, 3);
  conclude(hipMemset(pointer(target.base), 3, 64));
}
