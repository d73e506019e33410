#include "analysis/explain/words/launch_words.h"

#include <fmt/format.h>

#include "analysis/core/text/text.h"

namespace memguard {
namespace {

using fmt::format;

constexpr size_t kListed = 8;
constexpr std::array<std::string_view, kListed> kListedLabels = {
    "1. launched at", "2. launched at", "3. launched at", "4. launched at",
    "5. launched at", "6. launched at", "7. launched at", "8. launched at"};

struct FaultWords {
  std::string_view deed;
  std::string_view advice;
};

// In the order of FaultKind.
constexpr std::array<FaultWords, 6> kFaultWords = {{
    {"used an address that it may not",
     "check that kernel's pointers and indices, and keep its memory until it has run"},
    {"used an address that is not a multiple of its type's size",
     "align the pointer to the type that the kernel loads or stores, which is 16 bytes for a float4"},
    {"failed an assert", "make the asserted condition hold: most often an index or a label is out of range"},
    {"trapped or aborted",
     "look for a trap or abort in that kernel, and for memory that ends under a queued copy"},
    {"ran for longer than the display's watchdog allows",
     "split the work into shorter launches, or use a GPU that drives no display"},
    {"ran an illegal instruction, jumped astray or overflowed its stack",
     "check that kernel's function pointers and its depth of recursion, and that it was built for this GPU"},
}};

struct EvidenceWords {
  std::string_view key;
  std::string_view reason;
};

// In the order of Evidence.
constexpr std::array<EvidenceWords, 7> kEvidenceWords = {{
    {"marks", "no other launch can have been running"},
    {"returned", "the launch has blocked, and returned the error"},
    {"assert", "no other launch that may have been running has that assert"},
    {"marks", "the other launches that may have been running use only known, live memory"},
    {"address",
     "no other launch that may have been running has an argument that leads to the fault's address"},
    {"arguments",
     "the fault's address could not be had, and the other launches that may have been running have no bad "
     "argument"},
    {"own_kernel", "the other launches that may have been running are a library's"},
}};

// "null", "at offset 12 of the plain allocation of ..., which was freed". `meant` is what it may have left.
std::string address_text(Finding& finding, const Table::View& table, const GpuFault& fault, Range bytes,
                         const std::optional<Record>& meant) {
  if (bytes.begin < kNullPageEnd) return "null";
  if (fault.is_hosts(bytes.begin)) return "host memory, neither pinned nor registered";
  std::optional<Record> record =
      meant && meant->range().intersects(bytes) ? meant : table.owner_at(bytes.begin);
  if (!record) record = copy_of(table.at(bytes.end - 1));
  if (!record) record = meant ? meant : copy_of(table.nearest(bytes.begin));
  constexpr Size kFar = 64 * kGiB;
  if (!record ||
      !Range{record->address - std::min(record->address, kFar), record->range().end + kFar}.intersects(bytes))
    return "far from all memory that memguard knows";
  finding.cite(*record);
  const Address address =
      record->range().intersects(bytes) ? std::max(bytes.begin, record->address) : bytes.begin;
  return position_text(address, *record) + (record->live() ? "" : concat(", which ", ending_text(*record)));
}

void blame_failed_allocation(Finding& finding, const Table::View& table) {
  const std::vector<Failure>& failures = table.failures();
  const auto failure = std::find_if(failures.rbegin(), failures.rend(),
                                    [](const Failure& each) { return is_allocation(each.kind); });
  if (failure != failures.rend()) finding.blame(*failure);
}

void explain_place(Finding& finding, const Table::View& table, const GpuFault& fault,
                   const MemoryAccess* argument) {
  const FaultPlace& place = *fault.place;
  const std::string_view verb = !place.access ? "used" : place.access == Access::write ? "wrote" : "read";
  if (place.on_chip) {
    return finding.say(
        format("It {} offset {} of shared or local memory, which is out of range.", verb, place.bytes.begin));
  }
  finding.address = place.bytes.begin;
  const std::optional<Record> meant = argument != nullptr ? table.owner_at(argument->address) : std::nullopt;
  const Size element = argument != nullptr && meant ? wrapped_element(*argument, place.bytes) : 0;
  std::string what;
  if (element != 0) {
    finding.cite(*meant);
    what = format(
        "{}. A 32-bit offset has wrapped: 2^32 elements of {} further on, the access is where it belongs",
        position_text(place.bytes.begin, *meant), size_text(element));
  } else if (argument != nullptr && argument->address == 0 && place.bytes.begin >= kNullPageEnd) {
    what = "null plus " + size_text(place.bytes.begin);
  } else {
    what = address_text(finding, table, fault, place.bytes, meant);
  }
  finding.say(format("It {} {}{}: {}.", verb, place.bytes.size() > 1 ? "in the page at " : "",
                     hex_text(place.bytes.begin), what));
}

std::string launch_text(const GpuFault& fault, const InFlight& launch) {
  const Kernel* kernel = launch.issuer.kernel;
  return concat(
      kernel != nullptr ? kernel->short_name() : std::string(*launch.issuer.call),
      std::ranges::count(fault.backward_sites, launch.issuer.site) != 0 ? " of the backward pass" : "",
      launch.node ? format(", node {} of a graph,", *launch.node) : "", " on ", stream_text(launch.stream));
}

WorkNote note_of(const InFlight& launch) {
  return {.call = std::string(*launch.issuer.call),
          .kernel = launch.issuer.kernel != nullptr ? launch.issuer.kernel->name() : "",
          .stream = stream_text(launch.stream),
          .stack = launch.issuer.site,
          .node = launch.node};
}

void explain_guilty(Finding& finding, const Table::View& table, const GpuFault& fault,
                    const Suspects& suspects) {
  const InFlight& launch = *suspects.guilty;
  const Kernel& kernel = *launch.issuer.kernel;
  finding.kernel = kernel.name();
  if (launch.issuer.site != kNoStack)
    finding.citations.insert(finding.citations.begin(), {"launched at", launch.issuer.site});
  if (const MemoryAccess* argument = suspects.argument) {
    const Address address = argument->address;
    finding.say(format("Its {} is {}.", kernel.slot_text(argument->slot),
                       address == 0
                           ? "null"
                           : concat(hex_text(address), ", ",
                                    address_text(finding, table, fault, Range::of(address, 1), {}))));
  }
  finding.say(
      format("It is this launch because {}.", kEvidenceWords[static_cast<size_t>(suspects.evidence)].reason));
}

// Launches of one kernel from one line stand once.
void list_fitting(Finding& finding, const GpuFault& fault, std::span<const InFlight* const> fitting) {
  if (fitting.empty()) return finding.say("No kernel that memguard saw launched can have been running.");
  const bool incomplete = fault.flights->incomplete;
  finding.say(fitting.size() == 1 && !incomplete
                  ? "Only this work fits, and no kernel of it is known:"
                  : format("{}{} fit, and memguard cannot tell which it was:", incomplete ? "More than " : "",
                           count_text(fitting.size(), "launch", "launches")));
  std::vector<std::pair<const Kernel*, StackId>> listed;
  for (const InFlight* launch : fitting) {
    const std::pair key(launch->issuer.kernel, launch->issuer.site);
    if (std::ranges::count(listed, key) != 0) continue;
    if (listed.size() == kListed) return finding.say("  and more, which the log has");
    listed.push_back(key);
    finding.say(format("  {}. {}", listed.size(), launch_text(fault, *launch)));
    if (launch->issuer.site != kNoStack)
      finding.citations.push_back({kListedLabels[listed.size() - 1], launch->issuer.site});
  }
}

FaultNote note_of(const GpuFault& fault, const Suspects& suspects) {
  constexpr size_t kMostLogged = 1024;
  FaultNote note{kEvidenceWords[static_cast<size_t>(suspects.evidence)].key,
                 fault.place ? fault.place->access : std::nullopt};
  if (const auto& failed = fault.assertion)
    note.assertion = {failed->file, failed->line, failed->function, failed->condition};
  for (const InFlight* launch : suspects.fitting) note.launches.push_back(note_of(*launch));
  note.fitting = std::min(suspects.guilty != nullptr ? 1 : suspects.fitting.size(), kMostLogged);
  for (const InFlight& launch : fault.flights->commands) {
    if (launch.issuer.kernel != nullptr && !std::ranges::binary_search(suspects.fitting, &launch))
      note.launches.push_back(note_of(launch));
  }
  note.launches.resize(std::min(note.launches.size(), kMostLogged));
  return note;
}

// All that can be said at a level that does not follow launches.
void list_ended(Finding& finding, const Table::View& table) {
  const std::vector<Record> ended = table.ended_in({0, kLastAddress}, kListed);
  finding.say("With MEMGUARD_LEVEL=standard, memguard names the kernel and the address.");
  finding.say(ended.empty() ? "No range was unmapped or freed before."
                            : "These ranges were unmapped or freed last, newest first:");
  for (const Record& record : ended) {
    finding.say(concat("  the ", range_text(record), ' ', ending_text(record)));
    finding.cite(record);
  }
}

}  // namespace

std::string stream_text(const StreamName& stream) {
  if (stream.what == StreamName::What::made) return "stream " + hex_text(stream.handle);
  return stream.what == StreamName::What::legacy ? "the legacy stream"
                                                 : format("the default stream of thread {}", stream.handle);
}

void explain_stale_argument(Finding& finding, const Use& use, const Verdict& verdict) {
  const Record& record = *verdict.owner;
  const Kernel* kernel = use.pointer->kernel;
  finding.address = verdict.address;
  if (kernel != nullptr) {
    finding.kernel = kernel->name();
    finding.say(format("The kernel {} is given {} in {}.", kernel->short_name(), hex_text(verdict.address),
                       kernel->slot_text(use.pointer->slot)));
  } else {
    finding.say(format("The copy or fill uses {}.", hex_text(verdict.address)));
  }
  const bool captured = verdict.cause == Cause::captured_block_ended;
  finding.say(format("{} {}, which {}.", captured ? "At the capture that was" : "That is",
                     position_text(verdict.address, record), ending_text(record)));
  if (captured) finding.say("A replay uses that address, whatever lies there now.");
  finding.cite(record);
}

void explain_gpu_fault(Finding& finding, const Table::View& table, const GpuFault& fault,
                       std::string_view status) {
  const Suspects suspects = fault.flights ? find_suspects(fault, table) : Suspects{};
  const bool may_be_copy = suspects.guilty == nullptr && fault.kind == FaultKind::trap;
  finding.say(
      format("{} {}{}, and the context is lost.",
             suspects.guilty != nullptr ? "The kernel " + launch_text(fault, *suspects.guilty) : "A kernel",
             kFaultWords[static_cast<size_t>(fault.kind)].deed,
             may_be_copy ? ", or a queued copy lost its memory" : ""));
  if (const auto& failed = fault.assertion)
    finding.say(format("The condition `{}` is false at {}:{}.", failed->condition, file_name(failed->file),
                       failed->line));
  if (fault.place && fault.flights) explain_place(finding, table, fault, suspects.argument);
  if (suspects.guilty != nullptr) explain_guilty(finding, table, fault, suspects);
  if (suspects.guilty == nullptr && fault.flights) list_fitting(finding, fault, suspects.fitting);
  if (!fault.flights && (fault.kind == FaultKind::bad_address || fault.kind == FaultKind::trap))
    list_ended(finding, table);
  if ((suspects.argument != nullptr && suspects.argument->address == 0) ||
      finding.address.value_or(kLastAddress) < kNullPageEnd)
    blame_failed_allocation(finding, table);
  finding.say(format("This call is the first to fail, with {}.", status));
  if (fault.flights) finding.fault = note_of(fault, suspects);
}

std::string_view advice_for(const GpuFault& fault) {
  return kFaultWords[static_cast<size_t>(fault.kind)].advice;
}

}  // namespace memguard
