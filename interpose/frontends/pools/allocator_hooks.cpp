#include "interpose/frontends/pools/allocator_hooks.h"

#include "interpose/process/exit_summary.h"

namespace memguard::pools {
namespace {

std::vector<std::string> notes(Runtime& runtime) {
  std::vector<std::string> all;
  if (!blocks_are_on()) return all;
  for (const std::string_view note : {pytorch_note(runtime), cupy_note()}) {
    if (!note.empty()) all.emplace_back(note);
  }
  return all;
}

[[gnu::constructor]] void offer_notes() { g_summary_notes = notes; }

}  // namespace

bool blocks_are_on() {
  const Runtime* runtime = Runtime::current();
  return runtime != nullptr && runtime->options.level >= Level::standard;
}

extern "C" [[gnu::visibility("default")]] void memguard_block_made(const void* block, size_t size,
                                                                   void* stream) {
  block_made({address_of(block), size, address_of(stream)});
}

extern "C" [[gnu::visibility("default")]] void memguard_block_ended(const void* block) {
  block_ended(address_of(block));
}

}  // namespace memguard::pools
