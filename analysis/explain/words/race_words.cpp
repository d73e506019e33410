#include "analysis/explain/words/race_words.h"

#include <fmt/format.h>

#include "analysis/core/text/text.h"
#include "analysis/explain/words/launch_words.h"

namespace memguard {
namespace {

using fmt::format;
using How = MemoryAccess::How;

// In the order of How.
constexpr std::array<std::string_view, 6> kUses = {"read", "write", "pointer", "pointer", "pointer", "end"};

// An unmap and the CPU's own writes are in no stream.
bool is_on_host(const Hazard::Party& party) { return party.stream.key() == 0; }

Range named_by(const MemoryAccess& access) {
  return access.is_known() || access.how == How::end ? access.bytes : Range::of(access.address, 1);
}

WorkNote note_of(const Hazard::Party& party) {
  const MemoryAccess& access = party.access;
  return {party.issuer.call != nullptr ? std::string(*party.issuer.call) : "the CPU",
          party.issuer.kernel != nullptr ? party.issuer.kernel->name() : "",
          is_on_host(party) ? "" : stream_text(party.stream),
          access.has(MemoryAccess::kFirstUse) && !access.is_known() ? "output"
                                                                    : kUses[static_cast<size_t>(access.how)],
          named_by(access),
          party.issuer.site};
}

// "cuMemcpyHtoDAsync on stream 0x55d0 writes 4 MiB at 0x7f40".
std::string party_text(const Hazard::Party& party) {
  const MemoryAccess& access = party.access;
  const Kernel* kernel = party.issuer.kernel;
  const std::string who =
      concat(kernel != nullptr ? "the kernel " + kernel->short_name() : std::string(*party.issuer.call),
             is_on_host(party) ? "" : " on " + stream_text(party.stream));
  const std::string at = hex_text(access.address);
  if (!access.is_known() && access.how != How::end) {
    if (kernel == nullptr) return format("{} has a kernel that is given {}", who, at);
    return format("{} is given {} in {}", who, at, kernel->slot_text(access.slot));
  }
  const std::string_view verb = access.how == How::read    ? "reads"
                                : access.how == How::write ? "writes"
                                                           : "ends";
  if (kernel != nullptr && kernel->slot(access.slot).at_least)
    return format("{} {} bytes from {} on", who, verb, at);
  return format("{} {} {}{} at {}", who, verb, party.rows ? "rows within " : "",
                size_text(access.bytes.size()), at);
}

void say_whose(Finding& finding, const Table::View& table, const Hazard& hazard) {
  const Range shared = named_by(hazard.earlier.access).clipped_to(named_by(hazard.later.access));
  const Address address = shared.empty() ? hazard.later.access.address : shared.begin;
  finding.address = address;
  const std::optional<Record> record = table.owner_at(address);
  if (!record) return;
  const bool counted = hazard.cause != Cause::cpu_under_copy && hazard.earlier.access.is_known() &&
                       hazard.later.access.is_known() && !hazard.earlier.rows && !hazard.later.rows &&
                       shared.size() > 1;
  finding.say(format("They meet {}{}.", counted ? "in " + size_text(shared.size()) + ' ' : "",
                     position_text(address, *record)));
  finding.cite(*record);
}

void explain_missed_capture(Finding& finding, const Hazard& hazard) {
  finding.say(format("During a capture, {}.", party_text(hazard.later)));
  finding.say("That work is not captured: it runs now, and no replay will have it.");
  finding.say(format("It follows a node that has yet to run: {}.", party_text(hazard.earlier)));
  if (hazard.later.issuer.kernel != nullptr) finding.kernel = hazard.later.issuer.kernel->name();
  if (hazard.earlier.issuer.site != kNoStack)
    finding.citations.push_back({"captured at", hazard.earlier.issuer.site});
}

}  // namespace

void explain_race(Finding& finding, const Table::View& table, const Hazard& hazard) {
  if (hazard.cause == Cause::missed_capture) {
    explain_missed_capture(finding, hazard);
    return say_whose(finding, table, hazard);
  }
  const bool latent = hazard.fate == Hazard::Fate::over;
  const Race& race = finding.race.emplace(Race{.earlier = note_of(hazard.earlier),
                                               .later = note_of(hazard.later),
                                               .waited_microseconds = hazard.waited_microseconds,
                                               .latent = latent,
                                               .certain = hazard.is_certain()});
  finding.kernel = race.later.kernel.empty() ? race.earlier.kernel : race.later.kernel;
  if (hazard.earlier.issuer.site != kNoStack)
    finding.citations.push_back({"queued at", hazard.earlier.issuer.site});

  finding.say(
      format("Earlier, and {}: {}.", latent ? "not waited for" : "not yet done", party_text(hazard.earlier)));
  if (hazard.cause == Cause::source_changed) {
    finding.say("Before this call the CPU has changed those bytes, with no wait for the upload.");
  } else if (hazard.cause == Cause::cpu_under_copy) {
    finding.say(format("Now, with no wait for that: the CPU {} {}.",
                       hazard.later.access.may_write() ? "writes to" : "reads from",
                       hex_text(hazard.later.access.address)));
  } else {
    finding.say(format("Now, with nothing to order it after that: {}.", party_text(hazard.later)));
  }
  say_whose(finding, table, hazard);
  if (hazard.cause == Cause::reused_under_work)
    finding.say("The block that the earlier work uses was freed, and its bytes have been handed out again.");
  if (hazard.cause == Cause::download_too_early)
    finding.say("The bytes were different once that kernel had finished.");
  if (hazard.cause == Cause::first_use)
    finding.say("The earlier kernel is the first to use this new block, so the block is its output.");
}

std::string_view advice_for(const Hazard& hazard) {
  if (hazard.cause == Cause::missed_capture) return {};
  if (hazard.cause == Cause::reused_under_work && hazard.later.access.has(MemoryAccess::kInTensor)) {
    return "call tensor.record_stream(earlier_stream) on the old tensor before it is freed, or "
           "later_stream.wait_stream(earlier_stream) before this line";
  }
  if (hazard.cause == Cause::ended_under_work && is_on_host(hazard.later))
    return "synchronise with the earlier stream before the memory is unmapped or freed";
  if (hazard.cause == Cause::cpu_under_copy)
    return hazard.in_python
               ? "call stream.synchronize(), or that of an event recorded after the copy, before this line"
               : "";
  if (hazard.in_python) {
    return "call later_stream.wait_stream(earlier_stream) before this line; in CuPy, "
           "later_stream.wait_event(earlier_stream.record())";
  }
  if (hazard.later.access.has(MemoryAccess::kAwaited))
    return "synchronise with the earlier stream first, or make the download in that stream, or use "
           "cudaStreamWaitEvent";
  return {};
}

}  // namespace memguard
