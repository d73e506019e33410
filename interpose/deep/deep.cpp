#include "interpose/deep/deep.h"

#include "analysis/core/text/text.h"
#include "interpose/deep/freed_tensors.h"
#include "interpose/deep/watches.h"
#include "interpose/deep/zones.h"
#include "interpose/pipeline/host_heap.h"

namespace memguard::deep {
namespace {

// The stacks by which PyTorch and CuPy make one allocation for each tensor.
class TensorSites : public OnePerProcess<TensorSites> {
 public:
  explicit TensorSites(Runtime& runtime) : runtime_(runtime) {}

  bool contains(StackId stack) {
    const std::lock_guard lock(mutex_);
    const auto [known, is_new] = known_.emplace(stack, false);
    if (is_new) known->second = std::ranges::any_of(runtime_.stacks.unresolved(stack), is_allocator);
    return known->second;
  }

 private:
  static bool is_allocator(const Frame& frame) {
    return file_name(frame.module).starts_with("libc10_") ||
           frame.module.find("cupy/cuda/memory.") != std::string::npos;
  }

  Runtime& runtime_;
  std::mutex mutex_;
  std::unordered_map<StackId, bool> known_;
};

Zones* zones_of(ThreadState& thread, Library& library) {
  return pads(*thread.runtime, library) ? &Zones::of(*thread.runtime, library) : nullptr;
}

}  // namespace

// An importer learns of the padding from the exporter's table.
bool pads(Runtime& runtime, Library& library) {
  return runtime.options.level == Level::deep && runtime.options.table == TablePlace::shared &&
         library.backend(runtime).traits.hides_padding && !Policy::of(runtime).ignores(Rule::kernel_overrun);
}

void made(ThreadState& thread, Library& library, const Record& record, const Stream& stream) {
  Runtime& runtime = *thread.runtime;
  HostHeap& heap = HostHeap::of(runtime);
  heap.warn_if_absent();
  if (record.kind == Kind::registration) heap.registered(record.range());
  // As a block, it is held against the same rules of order as one of a caching allocator's.
  if (record.kind == Kind::pool && TensorSites::of(runtime).contains(record.made)) {
    thread.table->make_block({.address = record.address,
                              .size = record.size,
                              .stream = stream.handle,
                              .made = record.made,
                              .tensor = true});
    thread.blocks.add();
    FreedTensors::of(runtime).made(record.range(), Ordering::of(thread, library).name_of(thread, stream));
  }
  if (!record.has(trait::kZoned)) return;
  if (const std::optional<Record> kept = copy_of(thread.table->view().live_at(record.address)))
    Zones::of(runtime, library).paint(thread, *kept, stream);
}

void before_free(ThreadState& thread, Library& library, Address address, const Stream& stream,
                 const Issuer& issuer) {
  const Table::Entry entry = thread.ranges.find(*thread.table, address);
  if ((entry.flags & flag::kHost) != 0) Watches::of(*thread.runtime).drop(entry.range);
  if (Zones* zones = zones_of(thread, library)) zones->check_before_free(thread, address, stream, issuer);
}

void queued(ThreadState& thread, Library& library, const Queued& work) {
  FreedTensors::of(*thread.runtime).queued(thread, library, work);
  Watches& watches = Watches::of(*thread.runtime);
  watches.drop_finished();
  // A graph's copy may run long after other nodes have told the CPU to go on.
  if (work.nodes == nullptr && work.issuer.kernel == nullptr) watches.add(library, work);
  Zones* zones = work.issuer.kernel != nullptr || work.nodes != nullptr ? zones_of(thread, library) : nullptr;
  if (zones != nullptr) zones->check_after(thread, work);
}

void waited(ThreadState& thread, Library& library) {
  FreedTensors::of(*thread.runtime).forget();
  Watches::of(*thread.runtime).drop_finished();
  if (Zones* zones = zones_of(thread, library)) zones->collect(thread);
}

}  // namespace memguard::deep
