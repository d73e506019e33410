// Puts a verdict on an access by the CPU into words.
#include "analysis/core/text/text.h"
#include "analysis/explain/words/parts.h"

namespace memguard {
namespace {

std::string why_not_completed(const CpuAccess& access, Cause cause, const Handling& handling) {
  if (cause == Cause::cpu_after_fork) return "a forked child cannot use its parent's GPU memory";
  if (cause == Cause::cpu_overrun) {
    return "it begins a memcpy of " + size_text(access.whole.size()) + ", which would run " +
           size_text(access.whole.end - access.record.range().end) + " past the end";
  }
  if (access.what == CpuAccess::What::ended) return "that memory " + ending_text(access.record);
  if (access.what == CpuAccess::What::reserved) return "nothing is mapped there";
  if (access.what == CpuAccess::What::beside) return "no allocation holds that byte";
  return std::string(handling.why_not.empty() ? "the mode or MEMGUARD_RULES says not to" : handling.why_not);
}

}  // namespace

void explain_cpu_access(Finding& finding, const CpuAccess& access) {
  const bool store = access.access == Access::write;
  const std::string did = (store ? "stored to " : "loaded from ") + hex_text(access.address);
  if (access.what != CpuAccess::What::lost_stores) finding.address = access.address;
  if (access.what == CpuAccess::What::driver_crash) {
    const std::string state = access.unmapped ? "not mapped" : store ? "not writable" : "not readable";
    finding.say("The driver crashed inside this call when it " + did + ", a host address that is " + state +
                '.');
    return finding.say("A host buffer that the call names is too short, freed or protected.");
  }
  finding.say(access.what == CpuAccess::What::lost_stores
                  ? "The CPU's stores to the " + range_text(access.record) +
                        " could not be sent to the device."
                  : "The CPU " + did + ", " + position_text(access.address, access.record) + '.');
  if (access.what <= CpuAccess::What::reserved)
    finding.say("The CPU cannot reach device memory: this is a segmentation fault.");
  finding.cite(access.record, store ? Side::destination : Side::source);
}

void conclude_cpu_access(Finding& finding, const CpuAccess& access, Cause cause, const Handling& handling) {
  if (access.what == CpuAccess::What::stray_store) {
    finding.conclude("The bytes outside the allocation were not sent to the device.",
                     "keep the store within the allocation");
  } else if (access.what == CpuAccess::What::lost_stores) {
    finding.conclude("The call failed with " + handling.status_text + '.', info(Rule::host_access).advice);
  } else if (access.what == CpuAccess::What::driver_crash) {
    finding.conclude("The fault takes its course.", "check the host pointer and the size");
  } else if (handling.what != Handling::What::repaired) {
    finding.conclude("The fault takes its course, because " + why_not_completed(access, cause, handling) +
                     '.');
  } else {
    finding.conclude(access.access == Access::write
                         ? "Completed on a copy of the page, and the changed bytes sent to the device."
                         : "Completed on a copy of the device's bytes.");
  }
}

}  // namespace memguard
