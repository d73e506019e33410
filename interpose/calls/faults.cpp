#include "interpose/calls/faults.h"

#include <set>

#include "analysis/order/kernels/fault.h"
#include "interpose/calls/graph_calls.h"
#include "interpose/deep/inspector.h"
#include "interpose/races/ordering.h"
#include "interpose/util/own_memory.h"

namespace memguard {
namespace {

struct Faulted {
  explicit Faulted(Runtime&) {}
  std::mutex mutex;
  std::set<Handle> contexts;
};
constinit PerProcess<Faulted> g_faulted;

bool is_first_in(Runtime& runtime, Handle context) {
  Faulted& faulted = g_faulted.get(runtime);
  const std::lock_guard lock(faulted.mutex);
  // A thread without a context has the error from a stream or an event of some context.
  return (context != 0 || faulted.contexts.empty()) && faulted.contexts.insert(context).second;
}

void find_host_addresses(const Table& table, GpuFault& fault) {
  const std::vector<HostMapping> mappings =
      host_mappings({0, kLastAddress}).value_or(std::vector<HostMapping>{});
  std::set<Address> addresses;
  if (fault.place) addresses.insert(fault.place->bytes.begin);
  for (const InFlight& launch : fault.flights->commands) {
    for (const MemoryAccess& access : launch.accesses) addresses.insert(access.address);
  }
  for (const Address address : addresses) {
    const auto mapping = std::partition_point(
        mappings.begin(), mappings.end(), [&](const HostMapping& each) { return each.range.end <= address; });
    if (mapping != mappings.end() && mapping->range.contains(address) && mapping->access != Access::none &&
        (table.sight(address).entry.flags & flag::kLive) == 0)
      fault.host_addresses.push_back(address);
  }
}

void find_backward_sites(StackStore& stacks, GpuFault& fault) {
  std::set<StackId> sites;
  for (const InFlight& launch : fault.flights->commands) sites.insert(launch.issuer.site);
  std::ranges::copy_if(sites, std::back_inserter(fault.backward_sites), [&](StackId site) {
    return std::ranges::count(stacks.unresolved(site), kBackwardPass, &Frame::function) != 0;
  });
}

}  // namespace

void notice_fault(const CallSite& site, Library& library, Status status, uint64_t returned_on) {
  Runtime& runtime = *site.thread().runtime;
  shielded(runtime, [&] {
    Backend& backend = library.backend(runtime);
    const std::optional<FaultKind> kind = backend.fault_kind(status);
    const Handle context = kind ? backend.questions.current_context() : 0;
    if (!kind || !is_first_in(runtime, context)) return;
    GpuFault fault{*kind, backend.questions.fault_place(), backend.questions.failed_assert()};
    fault.returned_on = returned_on;
    if (Inspector* inspector = Inspector::of(site.thread(), &library))
      inspector->faulted(site.thread(), backend.questions.owner_of(context), fault);
    if (site.thread().follows_work) {
      fault.flights = Ordering::of(runtime, backend).schedule.in_flight(backend.questions.owner_of(context));
      fault.flights->commands = Graphs::of(runtime).with_nodes(fault.flights->commands);
      find_host_addresses(runtime.table, fault);
      find_backward_sites(runtime.stacks, fault);
    }
    Pipeline({site, library, {.work = Work::gpu_fault, .details = &fault}}).report(status);
  });
}

void forget_fault(Runtime& runtime, Handle context) {
  Faulted& faulted = g_faulted.get(runtime);
  const std::lock_guard lock(faulted.mutex);
  faulted.contexts.erase(context);
  faulted.contexts.erase(0);
}

}  // namespace memguard
