#include "interpose/frontends/pools/allocator_hooks.h"

#include "interpose/deep/fills.h"
#include "interpose/pipeline/shortages.h"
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

[[gnu::constructor]] void offer_notes() { g_summary_notes[0] = notes; }

// Unlike a Scope, this lets in a call from within a wrapper: a block that went unseen could leave an ended
// one in its place.
template <class Work>
void in_pool(Address address, StackId& site, const Work& work) {
  if (!blocks_are_on()) return;
  ThreadState& thread = t_thread != nullptr ? *t_thread : *attach_thread();
  if (!thread.follows_work || !thread.table->may_hold(address)) return;
  const bool was_inside = std::exchange(thread.inside, true);
  if (site == kNoStack) site = site_of_call(thread, 0);
  shielded_lightly(thread, [&] { work(thread); });
  thread.inside = was_inside;
}

}  // namespace

[[gnu::noinline]] void any_block_made(NewBlock block) {
  in_pool(block.address, block.made, [&](ThreadState& thread) {
    block.captured = thread.runtime->open_captures.load(std::memory_order_relaxed) > 0;
    if (thread.table->make_block(block)) thread.blocks.add();
  });
}

[[gnu::noinline]] void any_block_ended(Address address, StackId site) {
  in_pool(address, site, [&](ThreadState& thread) { thread.table->end_block(address, site); });
}

void fill_block(Range bytes, Handle stream) {
  const Scope scope;
  if (!scope) return;
  shielded(*scope.thread().runtime, [&] {
    if (Fills* fills = Fills::of(scope.thread())) fills->block(scope.thread(), bytes, stream);
  });
}

void block_refused(std::string_view what, int device, Size size) {
  if (const Scope scope; scope)
    shielded(*scope.thread().runtime, [&] { pool_ran_short({scope.thread(), what}, device, size); });
}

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
