#include "interpose/deep/deep.h"

#include "interpose/deep/fills.h"
#include "interpose/deep/watches.h"
#include "interpose/pipeline/host_heap.h"

namespace memguard::deep {

void made(ThreadState& thread, Library& library, const Record& record, const Stream& stream) {
  Runtime& runtime = *thread.runtime;
  HostHeap& heap = HostHeap::of(runtime);
  heap.warn_if_absent();
  if (record.kind == Kind::registration) heap.registered(record.range());
  // Small pinned allocations share pages.
  if (record.kind == Kind::pinned) Watches::of(runtime).drop(record.range());
  if (Fills* fills = Fills::of(thread, &library)) fills->allocation(thread, record, stream);
}

void before_free(ThreadState& thread, Address address) {
  const Table::Entry entry = thread.ranges.find(*thread.table, address);
  if ((entry.flags & flag::kHost) != 0) Watches::of(*thread.runtime).drop(entry.range);
}

void queued(ThreadState& thread, Library& library, const Queued& work) {
  Watches& watches = Watches::of(*thread.runtime);
  watches.drop_finished();
  watches.add(library, work);
}

void waited(ThreadState& thread, Library& library, const Clock* whole_context) {
  Watches::of(*thread.runtime).drop_finished();
  if (Inspector* inspector = Inspector::of(thread, &library)) inspector->collect(thread, whole_context);
}

void context_ending(ThreadState& thread, Library& library, Handle context) {
  Watches::of(*thread.runtime).drop({0, kLastAddress});
  if (Inspector* inspector = context != 0 ? Inspector::of(thread, &library) : nullptr)
    inspector->finish(thread, context);
}

void context_ended(ThreadState& thread, Library& library, Handle context) {
  if (Inspector* inspector = Inspector::of(thread, &library)) inspector->context_ended(context);
}

}  // namespace memguard::deep
