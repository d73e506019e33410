#include "analysis/explain/log_records.h"

#include <algorithm>
#include <map>

#include "analysis/core/geometry.h"
#include "analysis/core/log/format.h"
#include "analysis/core/log/key_writer.h"

namespace memguard {
namespace {

constexpr size_t kMostHoldings = 64;
// Up to this many ranges each spell out their stacks.
constexpr size_t kFewRanges = 8;

std::string run_text(const ProcessInfo& process) {
  const std::string digits = hex_text(process.run).substr(2);
  return std::string(16 - digits.size(), '0') + digits;
}

logs::Identity identity_of(const ProcessInfo& process, std::string_view run) {
  return {run, static_cast<uint64_t>(process.pid), process.host, process.rank};
}

template <class... Parts>
std::string object_of(const Parts&... parts) {
  JsonWriter json;
  (logs::KeyWriter(json, logs::Document::log).add(parts), ...);
  return json.finish();
}

template <class... Parts>
std::string record_of(const Origin& origin, std::string_view type, const Parts&... parts) {
  const std::string run = run_text(origin.process);
  return object_of(logs::Header{kLogVersion, type, identity_of(origin.process, run), origin.time}, parts...);
}

Address first_of(const Transfer& transfer, Side side) {
  return transfer[side].addressed() ? bounds_of(transfer[side], transfer.extent).first.saturated()
                                    : transfer[side].base;
}

logs::Transfer logged(const Transfer& transfer, const BothSides<std::string_view>& memory) {
  const auto end_at = [&](Side side) {
    const Endpoint& end = transfer[side];
    return logs::End{.base = end.base,
                     .first = first_of(transfer, side),
                     .pitch = end.pitch,
                     .slice_pitch = logs::capped_product(end.pitch, end.slice_rows),
                     .claimed = std::string(name(end.claim)),
                     .memory = std::string(memory[side])};
  };
  return {transfer.extent, transfer.is_fill(),
          transfer.is_fill() ? std::nullopt : std::optional(end_at(Side::source)), end_at(Side::destination)};
}

logs::Piece logged(const Step& step) {
  const auto first_at = [&](Side side) {
    const bool absent =
        step.transfer[side].claim == Claim::scratch || (side == Side::source && step.transfer.is_fill());
    return absent ? std::nullopt : std::optional(first_of(step.transfer, side));
  };
  return {step.transfer.extent, std::string(step.name()), first_at(Side::source),
          first_at(Side::destination)};
}

std::vector<logs::Range> logged(const std::vector<RangeNote>& notes, const StackSource& stacks) {
  std::vector<logs::Range> ranges;
  std::map<StackId, size_t> first_made, first_ended;
  const auto give = [&](StackId id, auto& spelled_at, Stack& stack, std::optional<uint64_t>& like) {
    if (id == kNoStack) return;
    const auto [earlier, is_new] = spelled_at.try_emplace(id, ranges.size());
    if (is_new || notes.size() <= kFewRanges) {
      stack = stacks(id);
    } else {
      like = earlier->second;
    }
  };
  for (const RangeNote& note : notes) {
    logs::Range range = logs::range_of(note.record);
    if (note.side) range.side = name(*note.side);
    if (note.owner_pid != 0) range.owner_pid = note.owner_pid;
    give(note.record.made, first_made, range.made, range.made_like);
    give(note.record.ended, first_ended, range.ended, range.ended_like);
    ranges.push_back(std::move(range));
  }
  return ranges;
}

logs::Work logged(const WorkNote& work, const StackSource& stacks) {
  return {.call = work.call,
          .kernel = work.kernel,
          .node = work.node,
          .stream = work.stream,
          .use = std::string(work.use),
          .address = work.use.empty() ? std::nullopt : std::optional(work.bytes.begin),
          .size = work.bytes.size(),
          .stack = stacks(work.stack)};
}

logs::Race logged(const Race& race, const StackSource& stacks) {
  return {logged(race.earlier, stacks), logged(race.later, stacks), race.waited_microseconds, race.latent,
          race.certain};
}

logs::Fault logged(const FaultNote& note, const StackSource& stacks) {
  logs::Fault fault{
      .rests_on = std::string(note.rests_on), .assertion = note.assertion, .fitting = note.fitting};
  if (note.access) fault.access = note.access == Access::write ? "write" : "read";
  for (const WorkNote& launch : note.launches) fault.launches.push_back(logged(launch, stacks));
  return fault;
}

// It is too large for a small stack.
std::unique_ptr<logs::Detail> logged(const Finding& finding, const StackSource& stacks) {
  auto held = std::make_unique<logs::Detail>();
  logs::Detail& detail = *held;
  detail.runtime_call = finding.runtime_call;
  detail.message = finding.message;
  detail.result = finding.result;
  detail.address = finding.address;
  detail.kernel = finding.kernel;
  detail.access = finding.access;
  detail.source = finding.source;
  detail.stack = stacks(finding.stack);
  if (finding.race) detail.race = logged(*finding.race, stacks);
  if (finding.fault) detail.fault = logged(*finding.fault, stacks);
  if (finding.transfer) detail.transfer = logged(*finding.transfer, finding.memory);
  for (const Step& step : finding.pieces) detail.pieces.push_back(logged(step));
  detail.piece_count = finding.piece_count;
  detail.ranges = logged(finding.ranges, stacks);
  detail.ranges_omitted = finding.ranges_omitted;
  if (const auto& failure = finding.earlier_failure)
    detail.earlier_failure = {std::string(failure->call), failure->status, stacks(failure->stack)};
  return held;
}

}  // namespace

std::vector<Holding> holdings(const Table::View& table) {
  std::map<std::pair<Kind, StackId>, Holding> groups;
  table.each_live([&](const Record& record) {
    if (record.kind == Kind::external) return;
    Holding& group =
        groups.try_emplace({record.kind, record.made}, Holding{record.kind, record.made, record.address})
            .first->second;
    ++group.count;
    group.bytes += record.size;
    group.pool = group.pool || record.has(trait::kPool);
  });
  std::vector<Holding> held;
  held.reserve(groups.size());
  for (const auto& group : groups) held.push_back(group.second);
  for (const auto& [site, lost] : table.ledger().lost_to_resets())
    held.push_back({lost.kind, lost.made, lost.address, lost.references, lost.size, true});
  std::stable_sort(held.begin(), held.end(),
                   [](const Holding& a, const Holding& b) { return a.bytes > b.bytes; });
  return held;
}

std::string identity_members(const ProcessInfo& process) {
  const std::string object = object_of(identity_of(process, run_text(process)));
  return object.substr(1, object.rfind('}') - 1);
}

logs::Label label_of(const SiteLabel& site, uint64_t count) {
  return {name(site.rule), name(site.outcome), site.call, site.number, count};
}

logs::ProcessEnd counts_at_end(const CallCounts& calls, const FindingCounts& findings) {
  return {.totals = {.copies = calls.copies,
                     .fills = calls.fills,
                     .allocations = calls.allocations,
                     .frees = calls.frees,
                     .suppressed = findings.suppressed,
                     .waited_us = calls.waited_microseconds,
                     .not_judged = calls.not_judged,
                     .launches = calls.launches},
          .by_outcome = findings.by_outcome,
          .blocks = calls.blocks,
          .audit = calls.audit};
}

std::string process_record(const Origin& origin, std::string_view version, const Options& options) {
  const char* runs = std::getenv(kRunsVariable);
  return record_of(origin, "process",
                   logs::ProcessStart{version, name(options.mode), origin.process.program,
                                      name(options.level), runs != nullptr ? runs : ""});
}

std::string first_finding_record(const Origin& origin, const SiteLabel& site, const Finding& finding,
                                 const StackSource& stacks) {
  return record_of(origin, "finding", label_of(site), *logged(finding, stacks));
}

std::string later_finding_record(const Origin& origin, const SiteLabel& site) {
  return record_of(origin, "finding", label_of(site));
}

std::string repeats_record(const Origin& origin, const SiteLabel& site, uint64_t count) {
  return record_of(origin, "repeats", label_of(site, count));
}

std::string memory_record(const Origin& origin, const ShortageLabel& site, const Shortage& shortage,
                          const Usage& usage) {
  return record_of(origin, "memory", logs::Label{.site = site.number, .count = site.count}, shortage, usage);
}

std::string memory_repeats_record(const Origin& origin, const ShortageLabel& site) {
  return record_of(origin, "memory", logs::Label{.site = site.number, .count = site.count});
}

std::string warning_record(const Origin& origin, std::string_view message) {
  return record_of(origin, "warning", logs::OwnTrouble{message});
}

std::string summary_record(const Origin& origin, logs::ProcessEnd end, const std::vector<Holding>& held,
                           const Usage& usage, const StackSource& stacks) {
  std::map<std::string, size_t> by_line;
  for (const Holding& group : held) {
    logs::Held entry{std::string(name(group.kind)),
                     group.count,
                     group.bytes,
                     group.address,
                     stacks(group.made),
                     group.reset,
                     group.pool};
    const auto [line, is_new] = by_line.try_emplace(entry.line_key(), end.held.size());
    is_new ? end.held.push_back(std::move(entry)) : end.held[line->second].add(entry);
    if (!is_memory(group.kind)) continue;
    end.totals.held_count += group.count;
    end.totals.held_bytes += group.bytes;
  }
  std::ranges::stable_sort(end.held, std::greater(), &logs::Held::bytes);
  end.held.resize(std::min(end.held.size(), kMostHoldings));
  return record_of(origin, "summary", end, usage);
}

}  // namespace memguard
