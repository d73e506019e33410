// What the HIP cases share. Memory that these make is watched by model(), and lasts until the process ends.
#pragma once

#include <atomic>
#include <functional>
#include <string_view>

#include "tests/frontends/hip/api.h"
#include "tests/support/byte_model.h"
#include "tests/support/case_frame.h"

namespace memguard::test {

using namespace hip;

// AMD's granule is a page, which keeps mapped blocks cheap to compare.
constexpr size_t kBlock = 16 * kKiB;

ByteModel& model();
Version runtime_version();

class OnDevice {
 public:
  explicit OnDevice(int device) { hipSetDevice(device); }
  ~OnDevice() { hipSetDevice(0); }
};

Address device_memory(size_t size, int device = 0);
Address untouched_device_memory(size_t size);  // not watched
Address pinned_memory(size_t size);
Address pageable_memory(size_t size);    // whole pages, followed by an inaccessible one
Address registered_in_two(size_t size);  // twice this size, as two registrations
Address zeroed_memory(size_t size);

// Reserves a block for each character, and maps the ones that are not '.':
// '#' readable and writable, 'r' read-only, 'n' with no access (and not watched).
Address mapped_memory(std::string_view blocks, int device = 0);
MemoryHandle create_handle(size_t size, int device);
void grant(Address address, size_t size, int device, int flags);

StreamHandle new_stream();

// Runs `enqueue` under capture, and gives its status and the graph.
struct Captured {
  Error status;
  GraphExec graph;
  Graph recipe;
};
Captured capture(StreamHandle stream, const std::function<Error()>& enqueue);

// Holds a stream back until it is opened.
class Gate {
 public:
  explicit Gate(StreamHandle stream);
  void open() { open_->store(true); }

 private:
  std::atomic<bool>* open_;
};

Copy2D describe_2d(const Side& to, const Side& from, const Extent& extent);
Copy3D describe_3d(const Side& to, const Side& from, const Extent& extent);
Error driver_copy_3d(const Side& to, const Side& from, const Extent& extent,
                     const StreamHandle* stream = nullptr);

// These make the call, with the kind that the labels spell, and tell the model to expect it.
Error copy(const Side& to, const Side& from, size_t size);
Error copy_2d(const Side& to, const Side& from, const Extent& extent);
Error copy_2d(const Side& to, const Side& from, const Extent& extent, StreamHandle stream);
Error copy_3d(const Side& to, const Side& from, const Extent& extent);

// Checks that the last error is the status, waits for both devices, and notes `result` and `bytes`.
void conclude(Error status);
// The same for a call that others have followed, and so has no last error to check.
void note_outcome(Error status);

}  // namespace memguard::test
