// Stream capture, and the calls that it forbids.
#pragma once

#include <optional>

#include "tests/simulators/cuda/work.h"

namespace memguard::sim {

struct Capture {
  cuuint64_t id = 0;
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  const Thread* thread = nullptr;
  Stream* origin = nullptr;  // null once it has ended
  std::vector<std::shared_ptr<Stream>> streams;
  std::shared_ptr<Graph> graph;
  bool owns_graph = true;
  bool invalidated = false;
  bool to_graphics = false;          // into a command list, which nothing here runs
  std::optional<size_t> recaptured;  // how many of the graph's own nodes have come again
};

/// Whether new work goes into a graph. Fails if the stream can take no work because of a capture.
bool captures(Stream& stream);
void capture_node(Stream& stream, const Work& work);
void join_capture(Stream& stream, const Event& event);
void leave_capture(Stream& stream);
void abandon_captures(const Context& context);

[[noreturn]] void invalidate(Capture& capture, CUresult code = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
void forbid_capture(Stream& stream);
void forbid_captures_in(const Context& context);

/// For calls such as cuMemAlloc, which a capture forbids unless it or this thread is relaxed.
void unsafe_during_capture();

}  // namespace memguard::sim
