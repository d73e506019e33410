// What every format says of queued work: the sides of a race, and the launches behind a GPU fault.
#pragma once

#include <string>
#include <vector>

#include "analysis/core/log/schema.h"

namespace memguard::command {

// A kernel's name without its types, or else the call.
std::string work_name(const logs::Work& work);
// "the kernel fill on stream 0x55d0", "cuMemUnmap".
std::string work_text(const logs::Work& work);
// "writes 4 MiB at 0x7f40", "is given 0x7f40"; empty if the log does not say.
std::string use_text(const logs::Work& work);
// Whether the log has the bytes that it uses. Of a kernel it has only an argument.
bool has_extent(const logs::Work& work);

// Work that a finding blames besides its own call.
struct OtherWork {
  std::string_view label;  // "queued at"
  std::string_view role;   // "the earlier work was queued here"
  const logs::Work& work;
};
// The earlier side of a race, or the kernel that is likely to have faulted, or failing that all launches in
// flight. Each has a stack.
std::vector<OtherWork> other_work(const logs::Detail& detail);

}  // namespace memguard::command
