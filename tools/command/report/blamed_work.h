// What every format says of the work that a finding blames: its own call, the sides of a race, and the
// launches behind a GPU fault.
#pragma once

#include <string>
#include <vector>

#include "analysis/logs/summary.h"

namespace memguard::command {

// A kernel's name without its types, or else the call.
std::string work_name(const logs::Work& work);
// "the kernel fill on stream 0x55d0", "cuMemUnmap".
std::string work_text(const logs::Work& work);
// "writes 4 MiB at 0x7f40", "is given 0x7f40"; empty if the log does not say.
std::string use_text(const logs::Work& work);
// Whether the log has the bytes that it uses. Of a kernel it has only an argument.
bool has_extent(const logs::Work& work);

// The first launch that fits a fault, if all that fit have one line. The finding then stands there.
const logs::Work* leading_launch(const logs::Calls& calls);
// The line to look at: that launch's, or else the call's. In Python if there are Python frames.
const Frame* line_to_look_at(const logs::Calls& calls);
// "the kernel attend", "one of 3 launches that fit"; empty unless a launch fits a fault.
std::string suspects_text(const logs::Calls& calls);
// "in cuMemcpy, from cudaMemcpy", "in the kernel attend, noticed by cuCtxSynchronize".
std::string where_text(const logs::Site& site, const std::optional<logs::Detail>& detail);
// "called at", or for the call that only met a fault, "noticed at".
std::string_view call_label(const logs::Calls& calls);
// The place of the assert that failed in a kernel, if the log has one.
std::optional<Frame> assert_frame(const logs::Calls& calls);
// The line of a faulty access inside a kernel, if the log has one.
std::optional<Frame> source_frame(const logs::Calls& calls);

// Work that a finding blames besides its own call.
struct OtherWork {
  std::string_view label;  // "queued at"
  std::string_view role;   // "the earlier work was queued here"
  const logs::Work& work;
  size_t count = 1;  // of launches with its kernel and line

  // work_name() and work_text(), with the count or else the graph's node.
  std::string name() const;
  std::string text() const;
};
// The earlier side of a race, or the launches that fit a fault, or failing that all that were in flight.
std::vector<OtherWork> other_work(const logs::Calls& calls);

}  // namespace memguard::command
