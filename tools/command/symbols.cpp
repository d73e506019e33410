#include "tools/command/symbols.h"

#include "analysis/text.h"
#include "tools/command/binary.h"
#include "tools/command/terminal.h"
#include "tools/command/wording.h"

namespace memguard::command {
namespace {

constexpr const char* kSystemDebugFolder = "/usr/lib/debug";

// Where the binary, or its debug information, may lie apart from the logged path.
std::vector<std::string> other_places(const logs::Frame& frame, const std::string& debug_link,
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

struct Symbolizer::Module {
  std::unique_ptr<Binary> binary;  // null if no file is the right build
  std::map<uint64_t, logs::Stack> known;
  bool changed = false;
  bool needed = false;  // some frame of the user's own went without a line
};

Symbolizer::Symbolizer(std::vector<std::string> folders) : folders_(std::move(folders)) {}
Symbolizer::~Symbolizer() = default;

Symbolizer::Module& Symbolizer::module_of(const logs::Frame& frame) {
  std::unique_ptr<Module>& slot = modules_[{frame.module, frame.build_id}];
  if (slot) return *slot;
  Module& module = *(slot = std::make_unique<Module>());
  module.binary = Binary::open(frame.module);
  if (module.binary && module.binary->build_id() != folded(frame.build_id)) {
    module.binary.reset();
    module.changed = true;
  }
  if (frame.build_id.empty()) return module;
  for (const std::string& path :
       other_places(frame, module.binary ? module.binary->debug_link() : "", folders_)) {
    if (module.binary && module.binary->has_lines()) break;
    std::unique_ptr<Binary> other = Binary::open(path);
    if (other && other->build_id() == folded(frame.build_id) && (!module.binary || other->has_lines())) {
      module.binary = std::move(other);
      module.changed = false;
    }
  }
  return module;
}

void Symbolizer::resolve(logs::Stack& stack, uint64_t time) {
  logs::Stack resolved;
  bool own_frame_seen = false;
  for (logs::Frame& frame : stack) {
    if (frame.module.empty()) {
      resolved.push_back(std::move(frame));
      continue;
    }
    Module& module = module_of(frame);
    const bool too_new = module.binary && frame.build_id.empty() && module.binary->modified() > time;
    module.changed |= too_new;
    if (module.binary && !too_new) {
      const auto [entry, added] = module.known.try_emplace(frame.offset);
      if (added) entry->second = module.binary->locate(frame.offset - 1);
      for (logs::Frame found : entry->second) {
        if (found.function.empty() && !found.inlined) found.function = frame.function;
        found.file_from_binary = !found.file.empty();
        if (found.file.empty()) found.file = frame.file, found.line = frame.line;
        found.module = frame.module;
        found.build_id = frame.build_id;
        found.offset = frame.offset;
        found.resolution = logs::Resolution::kBinary;
        resolved.push_back(std::move(found));
      }
    } else {
      // What the process itself resolved was right for the build that ran.
      frame.resolution = module.changed ? logs::Resolution::kChanged : logs::Resolution::kMissing;
      resolved.push_back(std::move(frame));
    }
    if (!own_frame_seen && is_own(resolved.back())) {
      own_frame_seen = true;
      module.needed |= resolved.back().file.empty();
    }
  }
  stack = std::move(resolved);
}

std::vector<std::string> Symbolizer::notes() const {
  std::vector<std::string> notes;
  for (const auto& [key, module] : modules_) {
    const auto& [path, build_id] = key;
    if (module->changed) {
      notes.push_back(concat(path, " has changed since the run (",
                             build_id.empty() ? "it had no build id" : "its build id was " + build_id,
                             "), so it was not used. Give the folder of the old build with --binaries."));
    } else if (module->needed && !module->binary) {
      notes.push_back(path + " is not on this machine. Give the folder of a copy with --binaries.");
    } else if (module->needed) {
      notes.push_back(path + " has no line information for a call. Build it with -g.");
    }
  }
  return notes;
}

}  // namespace memguard::command
