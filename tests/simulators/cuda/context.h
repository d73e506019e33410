#pragma once

#include <map>
#include <memory>
#include <set>
#include <vector>

#include "tests/simulators/cuda/entry.h"

namespace memguard::sim {

struct Stream;
struct ContextHeaps;

/// The moment at which a stream has finished its first `count` operations.
struct Point {
  std::shared_ptr<Stream> stream;
  uint64_t count = 0;
};

struct Context {
  /// The context that has this one's memory, code and faults.
  Context& owner() { return parent != nullptr ? *parent : *this; }
  bool includes(const Context& other) const { return &other == this || other.parent == this; }

  CUdevice device = 0;
  unsigned flags = 0;
  unsigned long long id = 0;
  bool primary = false;
  bool alive = false;
  bool in_graphics = false;
  int retains = 0;
  int attachments = 0;
  Context* parent = nullptr;  // of a green context: the primary one
  CUgreenCtx green_handle = nullptr;
  CUresult sticky = CUDA_SUCCESS;
  std::set<Context*> peers;
  std::map<CUlimit, size_t> limits;
  std::shared_ptr<Stream> legacy;
  std::vector<Point> awaited;  // by all its later work
  std::shared_ptr<ContextHeaps> heaps;
};

// Contexts are never removed: a destroyed one may still be current somewhere.
using Contexts = Handles<Context, CUcontext, CUDA_ERROR_INVALID_CONTEXT>;

struct Thread {
  std::vector<Context*> stack;
  CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  std::map<Context*, std::shared_ptr<Stream>> streams;
};

Thread& this_thread();

/// Fails if the context was destroyed or has faulted.
Context& usable(Context& context);
Context& current_context();

/// The context named, or the current one for null.
Context& context_or_current(CUcontext handle);

/// A green context retains the primary one.
Context& start_green_context(CUdevice device);
void end_green_context(Context& context);

}  // namespace memguard::sim
