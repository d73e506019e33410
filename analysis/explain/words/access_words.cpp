// The wording for an access that a kernel has made itself.
#include <fmt/format.h>

#include "analysis/core/text/text.h"
#include "analysis/explain/words/launch_words.h"
#include "analysis/inside/verdicts.h"

namespace memguard {
namespace {

using fmt::format;

std::string_view deed_text(uint32_t deeds) {
  const bool writes = (deeds & inside::kWrites) != 0;
  return !writes ? "read" : (deeds & inside::kReads) != 0 ? "atomic" : "write";
}

std::string span_text(const AccessFault& fault) {
  const Range block = fault.meant->bytes;
  const bool before = fault.bytes.begin < block.begin;
  const std::string_view where = before ? " before its start" : " past its end";
  if (fault.bytes.end == block.begin || fault.bytes.begin == block.end)
    return concat(fault.end_is_rough ? "at most " : "up to ", size_text(fault.bytes.size()), where);
  return concat(size_text(fault.bytes.size()), ", from ",
                distance_text(before ? block.begin - fault.bytes.begin : fault.bytes.begin - block.end),
                where);
}

void say_what_is_there(Finding& finding, const AccessFault& fault) {
  if (!fault.there) {
    return finding.say(fault.bytes.begin < kNullPageEnd ? "That is a null pointer."
                                                        : "No allocation is there.");
  }
  const Record& there = *fault.there;
  if (there.has(trait::kPool)) {
    finding.attach(there);
    return finding.say("No block was there: it is padding, or a free part of the pool.");
  }
  finding.say(concat("There ", there.live() ? "lies the " : "lay the ", range_text(there),
                     there.live() ? "" : ", which " + ending_text(there), '.'));
  finding.attach(there);
  if (there.made != kNoStack) finding.citations.push_back({"its neighbour at", there.made});
}

}  // namespace

void explain_access(Finding& finding, const AccessFault& fault) {
  const Kernel& kernel = *fault.issuer.kernel;
  const std::string_view deed = deed_text(fault.deeds);
  const std::string who =
      format("The kernel {}{} on {} {}", kernel.short_name(),
             fault.node ? format(", node {} of a graph,", *fault.node) : "", stream_text(fault.stream),
             deed == "read"    ? "read"
             : deed == "write" ? "wrote"
                               : "made an atomic access");
  finding.kernel = kernel.name();
  finding.address = fault.bytes.begin;
  finding.access = {std::string(deed), fault.bytes.size()};
  if (fault.line.site != kNoStack) finding.citations.push_back({"in the kernel at", fault.line.site});

  std::string meant;
  if (fault.meant) {
    const inside::ArgumentWord& argument = fault.meant->argument;
    const bool is_loaded = fault.tie == AccessFault::Tie::loaded;
    meant = format("the {}, {}", range_text(fault.meant->record),
                   is_loaded ? "whose address it had loaded"
                             : "given in " + kernel.place_text(argument.parameter, argument.within));
    if (fault.tie == AccessFault::Tie::given) finding.access->parameter = argument.parameter;
    finding.cite(fault.meant->record);
  }
  if (fault.cause == Cause::kernel_on_unwritten) {
    finding.say(format("{} {}bytes that nothing has written.", who, deed == "read" ? "" : "to "));
    finding.say(
        format("The first are at offset {} of {}.", fault.bytes.begin - fault.meant->record.address, meant));
  } else if (fault.cause == Cause::kernel_on_freed) {
    finding.say(format("{} {}freed memory.", who, deed == "read" ? "" : "to "));
    finding.say(format("That is {}, which {}.",
                       position_text(std::max(fault.bytes.begin, fault.there->address), *fault.there),
                       ending_text(*fault.there)));
    finding.cite(*fault.there);
  } else {
    if (!fault.meant) {
      finding.say(
          format("{} at {}, and was given no memory that memguard knows.", who, hex_text(fault.bytes.begin)));
    } else if (fault.tie == AccessFault::Tie::nearest) {
      finding.say(
          format("{} outside all that it was given. The nearest is {}: {}.", who, meant, span_text(fault)));
    } else {
      finding.say(format("{} outside {}: {}.", who, meant, span_text(fault)));
    }
    if (fault.wrapped_element != 0)
      finding.say(format(
          "A 32-bit offset has wrapped: 2^32 elements of {} further on, the access is where it belongs.",
          size_text(fault.wrapped_element)));
    say_what_is_there(finding, fault);
  }

  if (fault.line.frame.file.empty()) {
    if (kernel.maker() == Maker::program)
      finding.say("For the line inside the kernel, compile it with -lineinfo.");
    return;
  }
  finding.source = {fault.line.frame.file, fault.line.frame.line, fault.line.text};
  if (!fault.line.text.empty())
    finding.say(format("  {}: {}", place_text(fault.line.frame, true), fault.line.text));
}

std::string_view advice_for(const AccessFault& fault) {
  if (fault.wrapped_element != 0)
    return "compute that offset in 64 bits, as with .to(tl.int64) or a cast to size_t";
  return fault.cause == Cause::kernel_on_freed ? "keep the memory until the last launch that uses it" : "";
}

}  // namespace memguard
