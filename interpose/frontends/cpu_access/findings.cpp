#include "interpose/frontends/cpu_access/findings.h"

#include "analysis/text.h"
#include "interpose/engine/guard.h"

namespace memguard::cpu_access {
namespace {

std::string access_text(const Fault& fault) {
  return (fault.access == Access::write ? "stored to " : "loaded from ") + hex_text(fault.address);
}

std::string place_text(Address address, const Record& record) {
  const Range range = record.range();
  const std::string what = "the " + range_text(record);
  if (range.contains(address)) return "at offset " + std::to_string(address - range.begin) + " of " + what;
  return address < range.begin ? size_text(range.begin - address) + " before " + what
                               : size_text(address - range.end) + " past the end of " + what;
}

std::string obstacle_text(const AccessNote& note) {
  switch (note.obstacle) {
    case Obstacle::outside:
      if (note.target.is == Target::Is::ended)
        return "that memory " + std::string(ending_text(note.target.record));
      return note.target.is == Target::Is::reserved ? "nothing is mapped there"
                                                    : "no allocation holds that byte";
    case Obstacle::overrun:
      return "it begins a memcpy of " + size_text(note.whole.size()) + ", which would run " +
             size_text(note.whole.end - note.target.record.range().end) + " past the end";
    case Obstacle::no_right:
      return note.target.record.access() == Access::read ? "the mapping is read-only"
                                                         : "no access to the mapping was granted";
    case Obstacle::forked:
      return "a forked child cannot use its parent's GPU memory";
    case Obstacle::in_driver:
      return "it was made inside the driver or one of its callbacks, where no GPU call is allowed";
    case Obstacle::capturing:
      return "a stream is being captured, so the work before it has not run";
    case Obstacle::other_cpu:
      return "memguard completes accesses only on x86-64";
    case Obstacle::driver_failed:
      return "fetching the bytes failed with " + note.failure;
    case Obstacle::cannot_open:
      return "the system would not open the page";
    default:
      return "the mode or MEMGUARD_RULES says not to";
  }
}

void describe(Finding& finding, const AccessNote& note) {
  const Record& record = note.target.record;
  finding.address = note.fault.address;
  finding.say("The CPU " + access_text(note.fault) + ", " + place_text(note.fault.address, record) + '.');
  finding.say("The CPU cannot reach device memory: this is a segmentation fault.");
  finding.cite(record, note.fault.access == Access::write ? Side::destination : Side::source);
  if (note.obstacle != Obstacle::none)
    return finding.conclude("The fault takes its course, because " + obstacle_text(note) + '.');
  finding.conclude(note.fault.access == Access::write
                       ? "Completed on a copy of the page, and the changed bytes sent to the device."
                       : "Completed on a copy of the device's bytes.");
}

}  // namespace

uint64_t report_access(ThreadState& thread, const AccessNote& note) {
  Reporter& reporter = thread.runtime->reporter;
  CallSite site(thread, call_name(note.fault.access), note.stack);
  const bool only_reports = reporter.action_for(Rule::host_access, site) == Action::report;
  const Outcome unfixed = only_reports ? Outcome::reported : Outcome::refused;
  return reporter.report(Rule::host_access, note.obstacle == Obstacle::none ? Outcome::fixed : unfixed, site,
                         [&](Finding& finding) { describe(finding, note); });
}

void warn_of_cost(ThreadState& thread, const AccessNote& note, uint64_t count, uint64_t microseconds_each) {
  const Stack stack = thread.runtime->stacks.resolved(note.stack);
  std::string where = hex_text(note.fault.pc);
  if (!stack.empty() && !stack[0].function.empty()) where = printable(stack[0].function);
  thread.runtime->log.warn(
      "The " + std::string(call_name(note.fault.access)) + " in " + where + " has faulted on device memory " +
      std::to_string(count) + " times. Each fault waits for the GPU and costs about " +
      std::to_string(microseconds_each) +
      " microseconds; one copy call for the whole array would cost about as much as one.");
}

void report_stray_store(ThreadState& thread, StackId stack, const Record& record, Range stray) {
  CallSite site(thread, call_name(Access::write), stack);
  thread.runtime->reporter.report(Rule::out_of_bounds, Outcome::refused, site, [&](Finding& finding) {
    finding.address = stray.begin;
    finding.say("The CPU stored to " + hex_text(stray.begin) + ", " + place_text(stray.begin, record) + '.');
    finding.cite(record, Side::destination);
    finding.conclude("The bytes outside the allocation were not sent to the device.",
                     "keep the store within the allocation");
  });
}

void report_lost_stores(ThreadState& thread, StackId stack, const Record& record, Backend& backend,
                        Status status) {
  CallSite site(thread, call_name(Access::write), stack);
  thread.runtime->reporter.report(Rule::driver_error, Outcome::reported, site, [&](Finding& finding) {
    finding.result = status;
    finding.say("The CPU's stores to the " + range_text(record) + " could not be sent to the device.");
    finding.cite(record, Side::destination);
    finding.conclude(failure_text(backend, status), info(Rule::host_access).advice);
  });
}

void report_bad_buffer(ThreadState& thread, StackId stack, const Fault& fault) {
  CallSite site(thread, call_name(fault.access), stack);
  thread.runtime->reporter.report(Rule::out_of_bounds, Outcome::reported, site, [&](Finding& finding) {
    finding.address = fault.address;
    const std::string_view closed = fault.access == Access::write ? "not writable" : "not readable";
    finding.say("The driver crashed inside this call when it " + access_text(fault) +
                ", a host address that is " + std::string(fault.unmapped ? "not mapped" : closed) + '.');
    finding.say("A host buffer that the call names is too short, freed or protected.");
    finding.conclude("The fault takes its course.", "check the host pointer and the size");
  });
}

}  // namespace memguard::cpu_access
