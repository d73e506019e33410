// Records in the table what calls that allocate, map and free have done, and explains those that are
// rejected.
#pragma once

#include "interpose/pipeline/pipeline.h"

namespace memguard {

// Is told who has made an allocation that is large enough for a pool.
using GrowthListener = void (*)(const Stack& callers);
inline constinit GrowthListener g_pool_may_grow = nullptr;

// Make one before forwarding the call, and tell it the result afterwards. Each method returns that result,
// and does nothing if memguard is off or the call is a nested one. Callbacks run only when they are needed.
class Tracker {
 public:
  // `stream` is that of a stream-ordered allocation.
  explicit Tracker(const Route& call, const Stream& stream = {})
      : call_(call), ticket_(scope_ ? scope_.thread().table->ticket() : 0), stream_(stream) {}

  Tracker(const Tracker&) = delete;
  Tracker& operator=(const Tracker&) = delete;

  explicit operator bool() const { return static_cast<bool>(scope_); }
  ThreadState& thread() const { return scope_.thread(); }
  Runtime& runtime() const { return *thread().runtime; }
  Backend& backend() const { return call_.library->backend(runtime()); }
  StackId stack();

  // `asked` has the kind and the size, and the address if the caller chose it. `complete` adds what the
  // driver gave.
  Status made(Status status, Record asked, FunctionRef<void(Record&)> complete);
  // These two make the call themselves, unless it is refused. A free in a stream that is being captured ends
  // nothing yet.
  Status free(const FreeCall& free, FunctionRef<Status()> forward, const Stream& stream = {});
  Status unmap(Range range, FunctionRef<Status()> forward);
  Status mapped(Status status, Range range, uint64_t handle, Size offset);
  // `each_right` reports what the call granted to which devices.
  using Grant = FunctionRef<void(DeviceMask, Access)>;
  Status access_set(Status status, Range range, FunctionRef<void(Grant)> each_right);
  Status handle_retained(Status status, Address mapped_at, FunctionRef<uint64_t()> handle);
  Status exported(Status status, Address address, std::span<const std::byte> ipc_handle);
  // `complete` adds the address, size, context and device.
  Status imported(Status status, std::span<const std::byte> ipc_handle, FunctionRef<void(Record&)> complete);
  // Before a call that may end it.
  void context_ending(Handle context);
  // `context` is 0 if none has ended after all.
  Status context_ended(Status status, FunctionRef<uint64_t()> context);

  // Runs `work` on the table if the call succeeded.
  Status on_success(Status status, FunctionRef<void(Table&)> work);

 private:
  template <class Succeeded, class Failed>
  Status settle(Status status, Range range, Succeeded succeeded, Failed failed);
  Ending ending() { return {ticket_, stack()}; }
  void add(Record record);
  Call call_of(const Operation& operation) { return {{thread(), call_.name}, *call_.library, operation}; }
  std::optional<Result> check_ending(const Operation& operation);
  Handle context_that_free_waits_for(const FreeCall& free);
  Result end_in_order(Range range, const std::optional<Stream>& stream, FunctionRef<Status()> forward);
  Result free_in_order(const FreeCall& free, FunctionRef<Status()> forward, const Stream& stream);
  void explain_mapping(Status status, MappingCall call);

  Scope scope_;
  const Route& call_;
  uint64_t ticket_;
  Stream stream_;
};

}  // namespace memguard
