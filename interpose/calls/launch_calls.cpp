#include "interpose/calls/launch_calls.h"

namespace memguard {
namespace {

// For a kernel that a library launches in a call whose operands are known.
[[gnu::noinline]] UsualCommand::Place append_unread(ThreadState& thread, const Route& call, Handle stream,
                                                    const Kernel& kernel) {
  return UsualCommand::append(thread, call, stream,
                              {.may_mark = false, .kernel = &kernel, .takes_site = false},
                              [](Appender&) { return true; });
}

template <bool kOpaque>
[[gnu::noinline]] UsualCommand::Place append_slots(ThreadState& thread, const Route& call, Handle stream,
                                                   const Kernel& kernel, const void* const* listed) {
  return UsualCommand::append(
      thread, call, stream, {Kernel::kFewSlots, true, &kernel, true, kOpaque},
      [&](Appender & appender)
          __attribute__((always_inline)) { return appender.add<!kOpaque>(kernel, listed); });
}

}  // namespace

UsualCommand::Place append_launch(ThreadState& thread, const Route& call, Handle handle, Handle stream,
                                  const void* const* listed) {
  if (!UsualCommand::is_possible(thread, *call.library)) return {};
  const Kernel* kernel = Kernels::recent(thread, handle);
  if (kernel == nullptr) return {};
  if (thread.in_library) return append_unread(thread, call, stream, *kernel);
  if (listed == nullptr || kernel->has_lists()) return {};
  return kernel->may_be_opaque() ? append_slots<true>(thread, call, stream, *kernel, listed)
                                 : append_slots<false>(thread, call, stream, *kernel, listed);
}

UsualCommand::Place append_any_launch(ThreadState& thread, const Route& call, const KernelLaunch& launch) {
  const Kernel* kernel = Kernels::recent(thread, launch.kernel);
  if (kernel == nullptr || !UsualCommand::is_possible(thread, *call.library)) return {};
  if (thread.in_library) return append_unread(thread, call, launch.stream, *kernel);
  if (launch.listed == nullptr || !(kernel->has_lists() || launch.programmatic)) return {};
  std::vector<KernelArgument>& arguments = thread.arguments;
  shielded_lightly(thread, [&] {
    kernel->read({launch.listed, {}, launch.grid_x, launch.grid_y}, arguments);
  });
  return UsualCommand::append(
      thread, call, launch.stream,
      {arguments.size(), !launch.programmatic, kernel, true, kernel->may_be_opaque()},
      [&](Appender& appender) {
        const bool took = std::ranges::all_of(arguments, [&](const KernelArgument& argument) {
          return appender.add(argument.address, argument.size, kernel->slot(argument.slot));
        });
        return took && (!kernel->may_be_opaque() || appender.has_address());
      });
}

}  // namespace memguard
