#include "interpose/process/runtime.h"

#include <sys/utsname.h>
#include <unistd.h>

#include <cstdio>
#include <random>

#include "interpose/process/exit_summary.h"
#include "interpose/stacks/modules.h"
#include "interpose/util/output.h"

namespace memguard {
namespace {

ProcessInfo describe_process() {
  utsname system{};
  uname(&system);
  ProcessInfo process{.pid = getpid(),
                      .started = microseconds_now(),
                      .rank = launcher_rank(environ),
                      .host = system.nodename,
                      .program = program_path()};
  // The stack's address is random too, and none of this needs a device file or a new system call.
  const uint64_t mixed = std::hash<std::string>()(process.host) ^ address_of(&system);
  std::seed_seq seed{process.started, process.started >> 32, static_cast<uint64_t>(process.pid), mixed,
                     mixed >> 32};
  std::array<uint32_t, 2> halves{};
  seed.generate(halves.begin(), halves.end());
  process.run = uint64_t{halves[0]} << 32 | halves[1];
  return process;
}

}  // namespace

constinit std::atomic<Runtime*> Runtime::current_{nullptr};

Runtime::Runtime(Options chosen, Complaints complaints)
    : options(std::move(chosen)),
      process(describe_process()),
      log(options, process, keep_totals_at_termination),
      table(process, options.table, [this](const std::string& message) { log.warn(message); }),
      stacks(table, [this](const std::string& message) { log.warn(message); }),
      reporter(options.suppress.empty() ? Suppressions() : Suppressions::load(options.suppress, complaints),
               log, stacks, table) {
  for (const std::string& complaint : complaints) log.warn(complaint + " It is ignored.");
}

// Allocates nothing, since memory may be what ran out.
void Runtime::give_up(const std::exception& trouble) noexcept {
  if (given_up_.exchange(true) || options.verbosity == Verbosity::quiet) return;
  std::array<char, 256> line{};
  std::snprintf(
      line.data(), line.size(),
      "memguard: warning: stopped guarding after trouble of its own (%.80s); calls now pass through. "
      "MEMGUARD_STACK_DEPTH=0 needs less memory, and MEMGUARD_MODE=off none.\n",
      dynamic_cast<const std::bad_alloc*>(&trouble) != nullptr ? "out of memory" : trouble.what());
  write_to_stderr(line.data());
}

CallCounts Runtime::call_counts() {
  const std::lock_guard lock(threads_mutex_);
  return add_up_calls();
}

std::optional<CallCounts> Runtime::try_call_counts() {
  const std::unique_lock lock(threads_mutex_, std::try_to_lock);
  return lock ? std::optional(add_up_calls()) : std::nullopt;
}

CallCounts Runtime::add_up_calls() const {
  CallCounts counts;
  AuditCounts audit;
  for (const auto& thread : threads_) {
    counts.copies += thread->copies.value();
    counts.fills += thread->fills.value();
    counts.allocations += thread->allocations.value();
    counts.frees += thread->frees.value();
    counts.launches += thread->launches.value();
    counts.blocks += thread->blocks.value();
    counts.waited_microseconds += thread->waited.value();
    counts.not_judged += thread->not_judged.value();
    audit.seen += thread->audited.value();
    audit.bypassed += thread->bypassed.value();
  }
  if (auditing) counts.audit = audit;
  return counts;
}

StackId site_of_call(ThreadState& thread, uint64_t hint) {
  StackId site = kNoStack;
  shielded_lightly(thread, [&] { site = thread.runtime->stacks.site(thread.stacks, hint); });
  return site;
}

}  // namespace memguard
