#include "analysis/explain/words/race_words.h"

#include <fmt/format.h>

#include "analysis/core/text/text.h"
#include "analysis/explain/words/launch_words.h"

namespace memguard {
namespace {

using fmt::format;
using How = Touch::How;

// In the order of How.
constexpr std::array<std::string_view, 5> kUses = {"read", "write", "pointer", "output", "end"};

// An unmap and the CPU's own writes are in no stream.
bool is_on_host(const Hazard::Party& party) { return party.stream.key() == 0; }

WorkNote note_of(const Hazard::Party& party) {
  return {party.issuer.call != nullptr ? std::string(*party.issuer.call) : "the CPU",
          party.issuer.kernel != nullptr ? party.issuer.kernel->name() : "",
          is_on_host(party) ? "" : stream_text(party.stream),
          kUses[static_cast<size_t>(party.touch.how)],
          party.touch.bytes,
          party.issuer.site};
}

// "cuMemcpyHtoDAsync on stream 0x55d0 writes 4 MiB at 0x7f40".
std::string party_text(const Hazard::Party& party) {
  const Touch& touch = party.touch;
  const Kernel* kernel = party.issuer.kernel;
  const std::string who =
      concat(kernel != nullptr ? "the kernel " + kernel->short_name() : std::string(*party.issuer.call),
             is_on_host(party) ? "" : " on " + stream_text(party.stream));
  const std::string at = hex_text(touch.bytes.begin);
  if (touch.how == How::pointer || touch.how == How::output) {
    if (kernel == nullptr) return format("{} has a kernel that is given {}", who, at);
    return format("{} is given {} in {}{}", who, at, kernel->slot_text(touch.slot),
                  touch.how == How::output ? ", as an output" : "");
  }
  const std::string_view verb = touch.how == How::read    ? "reads"
                                : touch.how == How::write ? "writes"
                                                          : "ends";
  return format("{} {} {}{} at {}", who, verb, touch.rows ? "rows within " : "",
                size_text(touch.bytes.size()), at);
}

void say_whose(Finding& finding, const Table::View& table, const Hazard& hazard) {
  const Touch& earlier = hazard.earlier.touch;
  const Range shared = earlier.bytes.clipped_to(hazard.later.touch.bytes);
  const Address address = shared.empty() ? hazard.later.touch.bytes.begin : shared.begin;
  finding.address = address;
  const Record* record = table.owner_at(address);
  if (record == nullptr) return;
  const bool counted = hazard.cause != Cause::cpu_under_copy && earlier.exact() &&
                       hazard.later.touch.exact() && !earlier.rows && !hazard.later.touch.rows;
  finding.say(format("They meet {}{}.", counted ? "in " + size_text(shared.size()) + ' ' : "",
                     position_text(address, *record)));
  finding.cite(*record);
}

}  // namespace

void explain_race(Finding& finding, const Table::View& table, const Hazard& hazard) {
  const bool learned = hazard.cause == Cause::learned_output ||
                       (hazard.cause == Cause::reused_under_work && hazard.later.touch.how == How::output);
  const Race& race = finding.race.emplace(Race{note_of(hazard.earlier), note_of(hazard.later), learned,
                                               hazard.waited_microseconds, hazard.latent});
  finding.kernel = race.later.kernel.empty() ? race.earlier.kernel : race.later.kernel;
  if (hazard.earlier.issuer.site != kNoStack)
    finding.citations.push_back({"queued at", hazard.earlier.issuer.site});

  finding.say(format("Earlier, and {}: {}.", hazard.latent ? "not waited for" : "not yet done",
                     party_text(hazard.earlier)));
  if (hazard.cause == Cause::source_changed) {
    finding.say("Before this call the CPU has changed those bytes, with no wait for the upload.");
  } else if (hazard.cause == Cause::cpu_under_copy) {
    finding.say(format("Now, with no wait for that: the CPU {} {}.",
                       hazard.later.touch.writes() ? "writes to" : "reads from",
                       hex_text(hazard.later.touch.bytes.begin)));
  } else {
    finding.say(format("Now, with nothing to order it after that: {}.", party_text(hazard.later)));
  }
  say_whose(finding, table, hazard);
  if (hazard.cause == Cause::reused_under_work)
    finding.say("The block that the earlier work uses was freed, and its bytes have been handed out again.");
  if (hazard.cause == Cause::download_too_early)
    finding.say("The bytes were different once that kernel had finished.");
  if (learned) {
    finding.say(
        "This rests on a learned argument: memguard takes it for an output because it names a tensor that "
        "nothing "
        "has used yet, or mostly has.");
  }
}

std::string_view advice_for(const Hazard& hazard) {
  if (hazard.cause == Cause::reused_under_work && hazard.later.touch.tensor) {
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
  if (hazard.later.touch.awaited)
    return "synchronise with the earlier stream first, or make the download in that stream, or use "
           "cudaStreamWaitEvent";
  return {};
}

}  // namespace memguard
