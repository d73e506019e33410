// Single writes to the log file and to stderr, which no state of either can turn into harm for the program.
#pragma once

#include <string>
#include <string_view>

namespace memguard {

// Appends with one write. The file is opened each time, since programs close and reuse descriptors that they
// do not know. Leaves in `text` what was not written, and returns what went wrong, or nothing.
std::string_view append_to_file(const std::string& path, std::string_view& text);
// Makes those that are missing, as far as it may.
void make_folders_for(const std::string& path);
void write_to_stderr(std::string_view text);

}  // namespace memguard
