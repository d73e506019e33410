// Who has the memory, in words. `report`, `run` and `inspect` share it.
#pragma once

#include "tools/command/report.h"

namespace memguard::command {

// These three may hold text from a log.
// "120 blocks", "cached by a pool".
std::string holder_text(const Holder& holder);
// "device 0", "host".
std::string device_text(std::optional<uint64_t> device);
// "cuMemAlloc of 2 GiB failed on device 0, 3 times; 12 MiB of 80 GiB were free".
std::string shortage_text(const Shortage& shortage, uint64_t count);

// Its size, what it is, `remark`, and its line.
Row holder_row(const Holder& holder, const std::string& remark, const Palette& palette);
std::string shortage_lines(Report& report, const logs::Failures& failures, const Palette& palette, bool full);
// For one process.
std::string peak_lines(Report& report, size_t process, const Palette& palette, bool full);

}  // namespace memguard::command
