#pragma once

#include <map>
#include <memory>
#include <set>
#include <vector>

#include "tests/simulators/cuda/entry.h"

namespace memguard::sim {

struct Stream;
struct ContextHeaps;

struct Context {
  CUdevice device = 0;
  unsigned flags = 0;
  unsigned long long id = 0;
  bool primary = false;
  bool alive = false;
  int retains = 0;
  CUresult sticky = CUDA_SUCCESS;
  std::set<Context*> peers;
  std::map<CUlimit, size_t> limits;
  std::shared_ptr<Stream> legacy;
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

}  // namespace memguard::sim
