#include <fmt/format.h>

#include "analysis/core/text/text.h"
#include "analysis/explain/words/launch_words.h"
#include "analysis/order/zone_layout.h"

namespace memguard {
namespace {

using fmt::format;

void say_side(Finding& finding, const Record& allocation, Range changed) {
  if (changed.empty()) return;
  const bool before = changed.begin < allocation.address;
  const auto offset = [&](Address address) { return static_cast<int64_t>(address - allocation.address); };
  const Size distance = before ? allocation.address - changed.begin : changed.end - allocation.range().end;
  finding.say(format(
      "It changed {}, {}{} {}.{}",
      changed.size() == 1
          ? format("the byte at offset {}", offset(changed.begin))
          : format("bytes at offsets {} to {}", offset(changed.begin), offset(changed.end - 1)),
      changed.size() == 1 ? "" : "up to ", size_text(distance), before ? "before the start" : "past the end",
      distance == kZone ? " That is the red zone's edge, so the write may go on into a neighbour." : ""));
  if (!finding.address) finding.address = changed.begin;
}

}  // namespace

void explain_overrun(Finding& finding, const Overrun& overrun) {
  const Kernel* kernel = overrun.issuer.kernel;
  const std::string who =
      overrun.found != Overrun::Found::after_launch ? "A kernel"
      : kernel != nullptr ? format("The kernel {} on {}", kernel->short_name(), stream_text(overrun.stream))
                          : "A kernel of the graph on " + stream_text(overrun.stream);
  finding.say(format("{} wrote outside the {}.", who, range_text(overrun.allocation)));
  say_side(finding, overrun.allocation, overrun.before);
  say_side(finding, overrun.allocation, overrun.after);
  if (overrun.found != Overrun::Found::after_launch) {
    finding.say(
        format("This was found only {}: the kernel had the pointer from memory or in a large struct, or was "
               "a library's.",
               overrun.found == Overrun::Found::at_free ? "at the free" : "at the end"));
  }
  if (kernel != nullptr) finding.kernel = kernel->name();
  finding.cite(overrun.allocation);
}

}  // namespace memguard
