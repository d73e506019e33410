#include "tools/command/report/symbolizer.h"

#include <dlfcn.h>

#include <boost/algorithm/string/replace.hpp>
#include <filesystem>
#include <fstream>

#include "analysis/core/text/source_line.h"
#include "analysis/core/text/text.h"

namespace memguard::command {
namespace {

constexpr const char* kSystemDebugFolder = "/usr/lib/debug";

void* find_in_libdw(const char* symbol) { return dlsym(RTLD_DEFAULT, symbol); }

// In microseconds since 1970.
uint64_t modified(const struct stat& status) {
  return status.st_mtim.tv_sec * 1'000'000 + status.st_mtim.tv_nsec / 1000;
}

bool is_script_as_it_ran(const std::string& path, uint64_t time) {
  struct stat status {};
  std::error_code missing;
  return path.starts_with('/') && stat(path.c_str(), &status) == 0 && modified(status) <= time &&
         std::filesystem::canonical(path, missing).extension() == ".py";
}

// Where the binary, or its debug information, may lie apart from the logged path.
std::vector<std::string> other_places(const Frame& frame, const std::string& debug_link,
                                      const std::vector<std::string>& folders) {
  const std::string_view name = file_name(frame.module);
  const std::string home = frame.module.substr(0, frame.module.size() - name.size());
  const std::string by_id =
      concat("/.build-id/", frame.build_id.substr(0, 2), '/',
             frame.build_id.substr(std::min<size_t>(2, frame.build_id.size())), ".debug");
  std::vector<std::string> places;
  for (const std::string& folder : folders) {
    for (const std::string& tail :
         {concat('/', name), concat('/', name, ".debug"), '/' + frame.module, by_id}) {
      places.push_back(folder + tail);
    }
  }
  if (!debug_link.empty()) {
    for (const std::string& folder : {home, home + ".debug/", kSystemDebugFolder + home}) {
      places.push_back(folder + debug_link);
    }
  }
  places.push_back(kSystemDebugFolder + by_id);
  return places;
}

}  // namespace

Symbolizer::Module& Symbolizer::module_of(const Frame& frame) {
  const auto [entry, is_new] = modules_.try_emplace({frame.module, frame.build_id});
  Module& module = entry->second;
  if (!is_new) return module;
  module.binary = Binary::open(frame.module, find_in_libdw);
  if (module.binary && module.binary->build_id() != folded(frame.build_id)) {
    module.binary.reset();
    module.changed = true;
  }
  if (frame.build_id.empty()) return module;
  for (const std::string& path :
       other_places(frame, module.binary ? module.binary->debug_link() : "", folders_)) {
    if (module.binary && module.binary->dwarf() != nullptr) break;
    std::unique_ptr<Binary> other = Binary::open(path, find_in_libdw);
    if (other && other->build_id() == folded(frame.build_id) &&
        (!module.binary || other->dwarf() != nullptr)) {
      module.binary = std::move(other);
      module.changed = false;
    }
  }
  return module;
}

const std::string& Symbolizer::full_path(const std::string& folder, const std::string& file) {
  const auto [entry, is_new] = full_paths_.try_emplace(
      !file.starts_with('/') && folder.starts_with('/') ? concat(folder, '/', file) : file);
  const std::string& path = entry->first;
  std::error_code error;
  if (is_new && path.starts_with('/') && path.find("./") != std::string::npos)
    entry->second = std::filesystem::canonical(path, error);
  return entry->second.empty() ? path : entry->second;
}

void Symbolizer::resolve(Stack& stack, uint64_t time) {
  Stack resolved;
  bool own_frame_seen = false;
  const Frame* own = own_frame(stack);  // no other Python line is quoted
  for (Frame& frame : stack) {
    if (frame.module.empty()) {
      frame.is_quotable = &frame == own && is_script_as_it_ran(frame.file, time);
      resolved.push_back(std::move(frame));
      continue;
    }
    Module& module = module_of(frame);
    const bool too_new = module.binary && frame.build_id.empty() && modified(module.binary->status()) > time;
    module.changed |= too_new;
    if (module.binary && !too_new) {
      for (Frame& found : module.binary->resolved(frame)) {
        if (found.is_quotable)
          found.file = full_path(module.binary->dwarf()->compilation_folder(frame.offset - 1), found.file);
        resolved.push_back(std::move(found));
      }
    } else {
      // What the process itself resolved was right for the build that ran.
      frame.resolution = module.changed ? Resolution::kChanged : Resolution::kMissing;
      resolved.push_back(std::move(frame));
    }
    if (!own_frame_seen && is_users(resolved.back())) {
      own_frame_seen = true;
      module.needed |= resolved.back().file.empty();
    }
  }
  stack = std::move(resolved);
}

std::vector<SourceLine> Symbolizer::source_lines(const Frame& frame, uint64_t context) {
  namespace fs = std::filesystem;
  // A file that is missing has the largest size and the earliest time.
  std::error_code missing;
  if (!frame.is_quotable || fs::file_size(frame.file, missing) > kLargestSource ||
      (!is_python(frame) &&
       fs::last_write_time(frame.file, missing) > fs::last_write_time(frame.module, missing)))
    return {};
  std::ifstream file(frame.file);
  std::string text;
  std::vector<uint32_t>& starts = line_starts_[frame.file];
  if (starts.empty()) {
    for (uint32_t at = 0; std::getline(file, text); at += text.size() + 1) starts.push_back(at);
    file.clear();
  }
  std::vector<SourceLine> lines;
  const uint64_t last = std::min<uint64_t>(frame.line + context, starts.size());
  for (uint64_t number = std::max(frame.line, context + 1) - context; number <= last; ++number) {
    if (!std::getline(file.seekg(starts[number - 1]), text)) break;
    text = text.substr(0, kLongestSourceLine);
    std::erase(text, '\r');
    lines.push_back({number, boost::replace_all_copy(text, "\t", "    ")});
  }
  return lines;
}

std::vector<std::string> Symbolizer::notes() const {
  std::vector<std::string> notes;
  for (const auto& [key, module] : modules_) {
    const auto& [path, build_id] = key;
    if (module.changed) {
      notes.push_back(concat(path, " has changed since the run (",
                             build_id.empty() ? "it had no build id" : "its build id was " + build_id,
                             "), so it was not used. Give the folder of the old build with --binaries."));
    } else if (module.needed && !module.binary) {
      notes.push_back(path + " is not on this machine. Give the folder of a copy with --binaries.");
    } else if (module.needed) {
      notes.push_back(path + " has no line information for a call. Build it with -g.");
    }
  }
  return notes;
}

}  // namespace memguard::command
