// All the windows of a process, and the rules for when they close.
#pragma once

#include <list>
#include <mutex>

#include "interpose/frontends/cpu_access/machine.h"
#include "interpose/frontends/cpu_access/window.h"
#include "interpose/pipeline/pipeline.h"

namespace memguard::cpu_access {

// The CPU's access, as the engine takes it. `library` made the memory.
Call call_of(ThreadState& thread, StackId stack, Library& library, const CpuAccess& access);

class OpenPages : public OnePerProcess<OpenPages> {
 public:
  explicit OpenPages(Runtime& runtime) : runtime_(runtime) {}

  struct Request {
    Library& library;
    Backend& backend;
    Record record;
    Fault fault;
    StackId stack = kNoStack;
    // The thread that will close the window after its access. With none, it stays until the next GPU call.
    const void* closer = nullptr;
    bool in_bulk = false;  // the next pages will probably be wanted too
  };

  // Call these within a Scope, with signals blocked.
  // The same fault again, in a window that stayed open, shows that reading was not enough.
  Access access_needed(const Fault& fault);
  RepairResult open(ThreadState& thread, const Request& request);
  void close_those_of(ThreadState& thread, const void* closer);
  // Counts an access, and says whether there have been many since the last GPU call.
  bool is_busy() { return accesses_.fetch_add(1, std::memory_order_relaxed) >= kManyAccesses; }

  // Closes every window. The wrappers call it before and after a GPU call, if a window was opened since the
  // last one.
  static void settle();

 private:
  static constexpr uint64_t kManyAccesses = 256;
  static constexpr Size kLargestWindow = 2 * kMiB;
  static constexpr Size kMostBytes = 16 * kMiB;
  static constexpr size_t kMostWindows = 1024;

  struct Open {
    Window window;
    Library& library;
    const void* closer;
    StackId stack;  // of its first store
    uint64_t serial;
  };
  using Position = std::list<Open>::iterator;

  RepairResult wait_and_add(ThreadState& thread, const Request& request);
  RepairResult add(ThreadState& thread, const Request& request, Handle context);
  RepairResult grant(Open& open, const Request& request);
  Position holding(Address address);
  Range pages_for(const Request& request);
  Position close(ThreadState& thread, Position place);

  Runtime& runtime_;
  std::atomic<uint64_t> accesses_{0};
  std::mutex mutex_;      // taken before the table's
  std::list<Open> open_;  // oldest first
  Size bytes_ = 0;
  uint64_t serial_ = 0;
};

}  // namespace memguard::cpu_access
