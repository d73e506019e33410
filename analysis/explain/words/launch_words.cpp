#include "analysis/explain/words/launch_words.h"

#include <fmt/format.h>

#include "analysis/core/text/text.h"

namespace memguard {
namespace {

using fmt::format;

constexpr size_t kListed = 8;

struct FaultWords {
  std::string_view what;
  std::string_view advice;
};

// In the order of FaultKind.
constexpr std::array<FaultWords, 6> kFaultWords = {{
    {"Work on the GPU used an address that it may not, and the context is lost.",
     "check that kernel's pointers and indices, and keep its memory until it has run"},
    {"A kernel used an address that is not a multiple of its type's size, and the context is lost.",
     "align the pointer to the type that the kernel loads or stores, which is 16 bytes for a float4"},
    {"An assert in a kernel failed, and the context is lost. The runtime prints its condition, file and "
     "line.",
     "make the asserted condition hold: most often an index or a label is out of range"},
    {"A kernel trapped or aborted, or a queued copy lost its memory, and the context is lost.",
     "look for a trap or abort in that kernel, and for memory that ends under a queued copy"},
    {"A kernel ran for longer than the display's watchdog allows, and the context is lost.",
     "split the work into shorter launches, or use a GPU that drives no display"},
    {"A kernel ran an illegal instruction, jumped astray or overflowed its stack, and the context is lost.",
     "check that kernel's function pointers and its depth of recursion, and that it was built for this GPU"},
}};

// "a null pointer", "at offset 12 of the plain allocation of ..., which was freed".
std::string address_text(Finding& finding, const Table::View& table, const GpuFault& fault, Range bytes,
                         const Record* meant) {
  const auto in = [&](const Record& record) {
    finding.cite(record);
    const Address address =
        record.range().intersects(bytes) ? std::max(bytes.begin, record.address) : bytes.begin;
    return position_text(address, record) + (record.live() ? "" : concat(", which ", ending_text(record)));
  };
  if (bytes.begin < kNullPageEnd) return "null";
  if (std::count(fault.host_addresses.begin(), fault.host_addresses.end(), bytes.begin) != 0)
    return "host memory, neither pinned nor registered";
  if (meant != nullptr && meant->range().intersects(bytes)) return in(*meant);
  const Record* here = table.at(bytes.begin);
  if (meant == nullptr) meant = here != nullptr ? here : table.nearest(bytes.begin);
  if (meant == nullptr) return "in no memory that memguard knows";
  std::string text = in(*meant);
  const Size below = meant->address - bytes.begin;
  if (meant->address > bytes.begin && below <= Size{1} << 31 && below >= Size{1} << 30)
    text += "; a 32-bit offset may have wrapped";
  return text;
}

void blame_failed_allocation(Finding& finding, const Table::View& table) {
  const std::vector<Failure>& failures = table.failures();
  const auto failure = std::find_if(failures.rbegin(), failures.rend(),
                                    [](const Failure& each) { return is_allocation(each.kind); });
  if (failure != failures.rend()) finding.blame(*failure);
}

void explain_place(Finding& finding, const Table::View& table, const GpuFault& fault, const FaultPlace& place,
                   const std::optional<Suspect>& suspect) {
  const std::string_view verb = !place.access ? "used" : place.access == Access::write ? "wrote" : "read";
  if (place.on_chip) {
    return finding.say(
        format("The driver says that it {} offset {} of shared or local memory, which is out of range.", verb,
               place.bytes.begin));
  }
  finding.address = place.bytes.begin;
  const Word* word = suspect && suspect->word ? &*suspect->word : nullptr;
  const bool from_null = word != nullptr && word->value == 0 && place.bytes.begin >= kNullPageEnd;
  const std::string what = from_null ? "null plus " + size_text(place.bytes.begin)
                                     : address_text(finding, table, fault, place.bytes,
                                                    word != nullptr ? table.owner_at(word->value) : nullptr);
  finding.say(format("The driver says that it {} {}{}: {}.", verb,
                     place.bytes.size() > 1 ? "in the page at " : "", hex_text(place.bytes.begin), what));
}

std::string launch_text(const InFlight& launch) {
  return concat(launch.issuer.kernel->short_name(),
                launch.node ? format(", node {} of a graph,", *launch.node) : "", " on ",
                stream_text(launch.stream));
}

void explain_suspect(Finding& finding, const Table::View& table, const GpuFault& fault,
                     const Suspect& suspect, const InFlight& launch) {
  const Kernel& kernel = *launch.issuer.kernel;
  std::string why = "no other kernel was in flight";
  if (const std::optional<Word>& word = suspect.word) {
    const std::string where = word->value == 0
                                  ? "null"
                                  : concat(hex_text(word->value), ", ",
                                           address_text(finding, table, fault, Range::of(word->value, 1),
                                                        table.owner_at(word->value)));
    why = format("its {} is {}", kernel.slot_text(word->slot), where);
    if (suspect.evidence == Evidence::nearest) why += ", and no argument in flight is nearer to the fault";
  }
  finding.say(format("The likely kernel is {}: {}.", launch_text(launch), why));
  if (suspect.equals != 0)
    finding.say(format("That is also true of {} in flight; this one came first.",
                       count_text(suspect.equals, "other kernel")));
  if (suspect.word && !fault.place)
    finding.say(
        "This rests on the arguments of the launches in flight, since the fault's address could not be had.");
  finding.kernel = kernel.name();
  if (launch.issuer.site != kNoStack)
    finding.citations.insert(finding.citations.begin(), {"launched at", launch.issuer.site});
}

WorkNote note_of(const InFlight& launch) {
  return {.call = std::string(*launch.issuer.call),
          .kernel = launch.issuer.kernel->name(),
          .stream = stream_text(launch.stream),
          .stack = launch.issuer.site};
}

void list_launches(Finding& finding, FaultNote& note, const Schedule::Flights& flights,
                   const InFlight* suspect) {
  std::vector<const InFlight*> others;
  for (const InFlight& launch : flights.launches) {
    if (&launch != suspect) others.push_back(&launch);
  }
  if (suspect != nullptr) note.launches.push_back(note_of(*suspect));
  if (flights.launches.empty()) finding.say("No kernel that memguard saw launched was in flight.");
  if (others.empty()) return;
  const size_t left_out = others.size() - std::min(others.size(), kListed);
  finding.say(format("{}{} in flight{}, newest last:", flights.incomplete ? "At least " : "",
                     count_text(others.size(), suspect != nullptr ? "other launch was" : "launch was",
                                suspect != nullptr ? "other launches were" : "launches were"),
                     left_out != 0 ? format("; the last {}", kListed) : ""));
  for (const InFlight* launch : std::span(others).subspan(left_out)) {
    finding.say("  " + launch_text(*launch));
    note.launches.push_back(note_of(*launch));
    const auto same = [&](const Citation& citation) { return citation.stack == launch->issuer.site; };
    if (suspect == nullptr && launch->issuer.site != kNoStack &&
        std::none_of(finding.citations.begin(), finding.citations.end(), same))
      finding.citations.push_back({"in flight from", launch->issuer.site});
  }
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
  finding.kernel = use.kernel->name();
  finding.address = verdict.address;
  finding.say(format("The kernel {} is given {} in {}.", use.kernel->short_name(), hex_text(verdict.address),
                     use.kernel->slot_text(use.slot)));
  finding.say(format("That is {}, which {}.", position_text(verdict.address, record), ending_text(record)));
  finding.cite(record);
}

void explain_gpu_fault(Finding& finding, const Table::View& table, const GpuFault& fault) {
  finding.say(std::string(kFaultWords[static_cast<size_t>(fault.kind)].what));
  if (!fault.flights) {
    if (fault.kind == FaultKind::bad_address || fault.kind == FaultKind::trap) list_ended(finding, table);
    return;
  }
  const std::optional<Suspect> suspect = find_suspect(fault, table);
  const InFlight* launch = suspect ? &fault.flights->launches[suspect->launch] : nullptr;
  FaultNote note{fault.place ? "address" : "arguments", fault.place ? fault.place->access : std::nullopt};
  if (suspect) explain_suspect(finding, table, fault, *suspect, *launch);
  if (fault.place) explain_place(finding, table, fault, *fault.place, suspect);
  if ((suspect && suspect->evidence == Evidence::null) ||
      finding.address.value_or(kLastAddress) < kNullPageEnd)
    blame_failed_allocation(finding, table);
  if (!fault.place && fault.kind == FaultKind::bad_address && !(suspect && suspect->word))
    finding.say("The fault's address could not be had, and no argument in flight is known to be bad.");
  list_launches(finding, note, *fault.flights, launch);
  finding.fault = std::move(note);
}

std::string_view advice_for(const GpuFault& fault) {
  return kFaultWords[static_cast<size_t>(fault.kind)].advice;
}

}  // namespace memguard
