#include "tests/simulators/cuda/capture.h"

#include <algorithm>
#include <utility>

#include "tests/simulators/cuda/graph.h"
#include "tests/simulators/cuda/newer_abi.h"

namespace memguard::sim {
namespace {

using Captures = std::vector<std::shared_ptr<Capture>>;

template <class Predicate>
void invalidate_where(CUresult code, Predicate applies) {
  bool any = false;
  for (const auto& capture : global<Captures>()) {
    if (applies(*capture)) any = capture->invalidated = true;
  }
  require(!any, code);
}

bool would_join_legacy(const Capture& capture, const Stream& legacy) {
  return std::any_of(capture.streams.begin(), capture.streams.end(), [&](const auto& stream) {
    return stream->context == legacy.context && stream->kind != StreamKind::kNonBlocking;
  });
}

void extend_frontier(Stream& stream, const std::vector<CUgraphNode>& nodes) {
  for (CUgraphNode node : nodes) {
    if (std::count(stream.frontier.begin(), stream.frontier.end(), node) == 0)
      stream.frontier.push_back(node);
  }
}

/// Ends a capture, and gives its graph, which survives only if `keep` is set.
CUgraph close(Stream& origin, bool keep) {
  const std::shared_ptr<Capture> capture = origin.capture;
  for (const auto& stream : std::exchange(capture->streams, {})) {
    stream->capture.reset();
    stream->frontier.clear();
  }
  capture->origin = nullptr;
  std::erase(global<Captures>(), capture);
  CUgraph graph = Graphs::of(*std::exchange(capture->graph, nullptr));
  if (!keep && capture->owns_graph) Graphs::remove(graph);
  return keep ? graph : nullptr;
}

bool is_joined(const Capture& capture) {
  std::set<CUgraphNode> ancestors;
  for (std::vector<CUgraphNode> todo = capture.origin->frontier; !todo.empty();) {
    CUgraphNode node = todo.back();
    todo.pop_back();
    if (!ancestors.insert(node).second) continue;
    for (CUgraphNode earlier : node_of(node).dependencies) todo.push_back(earlier);
  }
  for (const auto& stream : capture.streams) {
    for (CUgraphNode node : stream->frontier) {
      if (!ancestors.contains(node)) return false;
    }
  }
  return true;
}

Stream& start(CUstream handle, CUstreamCaptureMode mode, const std::shared_ptr<Graph>& graph) {
  static cuuint64_t last_id = 0;
  const auto stream = stream_of(handle);
  require(mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
  require(stream->kind != StreamKind::kLegacy, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  require(!stream->capture, CUDA_ERROR_ILLEGAL_STATE);
  stream->capture =
      std::make_shared<Capture>(Capture{++last_id, mode, &this_thread(), stream.get(), {stream}, graph});
  global<Captures>().push_back(stream->capture);
  return *stream;
}

void begin_v2(CUstream handle, CUstreamCaptureMode mode) {
  const auto graph = std::make_shared<Graph>();
  start(handle, mode, graph);
  Graphs::add(graph);
}

void begin(CUstream handle) { begin_v2(handle, CU_STREAM_CAPTURE_MODE_GLOBAL); }

void begin_to_graph(CUstream handle, CUgraph graph, const CUgraphNode* dependencies, const void*,
                    size_t count, CUstreamCaptureMode mode) {
  std::vector<CUgraphNode> frontier = nodes_of(*Graphs::get(graph), dependencies, count);
  Stream& stream = start(handle, mode, Graphs::get(graph));
  stream.capture->owns_graph = false;
  stream.frontier = std::move(frontier);
}

void begin_again(CUstream handle, CUstreamCaptureMode mode, CUgraph graph, RecaptureCallback callback,
                 void*) {
  require(callback == nullptr, CUDA_ERROR_NOT_SUPPORTED);
  begin_to_graph(handle, graph, nullptr, nullptr, 0, mode);
  stream_of(handle)->capture->recaptured = 0;
  Graphs::get(graph)->user_objects.clear();
}

/// The nodes must come in their first order, and with the same edges.
CUgraphNode recapture_node(Stream& stream, const Work& work, size_t index) {
  Capture& capture = *stream.capture;
  if (index >= capture.graph->nodes.size() || work.block) invalidate(capture);
  Node& node = *capture.graph->nodes[index];
  if (node.work.params.type != work.params.type || node.dependencies != stream.frontier) invalidate(capture);
  node.work = work;
  return node.handle();
}

void begin_to_graphics(CUstream handle, CigCaptureParams* params) {
  require(stream_of(handle)->context->in_graphics, CUDA_ERROR_NOT_SUPPORTED);
  require(at(at(params).stream).type == kD3d12CommandList);
  Capture& capture = *start(handle, CU_STREAM_CAPTURE_MODE_RELAXED, std::make_shared<Graph>()).capture;
  capture.owns_graph = false;
  capture.to_graphics = true;
}

void end_to_graphics(CUstream handle) {
  const auto stream = stream_of(handle);
  require(stream->capture && stream->capture->to_graphics && stream->capture->origin == stream.get());
  close(*stream, false);
}

void end(CUstream handle, CUgraph* out) {
  const auto stream = stream_of(handle);
  set_optional(out, nullptr);
  require(stream->capture && !stream->capture->to_graphics, CUDA_ERROR_ILLEGAL_STATE);
  Capture& capture = *stream->capture;
  if (capture.origin != stream.get()) invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
  CUresult result = CUDA_SUCCESS;
  if (capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED && capture.thread != &this_thread()) {
    result = CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD;
  } else if (capture.invalidated ||
             (capture.recaptured && *capture.recaptured != capture.graph->nodes.size())) {
    result = CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  } else if (!is_joined(capture)) {
    result = CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
  }
  set_optional(out, close(*stream, result == CUDA_SUCCESS));
  require(result == CUDA_SUCCESS, result);
}

void get_info_v3(CUstream handle, CUstreamCaptureStatus* status, cuuint64_t* id, CUgraph* graph,
                 const CUgraphNode** dependencies, const CUgraphEdgeData** edges, size_t* count) {
  const auto stream = stream_of(handle);
  at(status) = CU_STREAM_CAPTURE_STATUS_NONE;
  if (stream->kind == StreamKind::kLegacy) {
    for (const auto& capture : global<Captures>()) {
      require(!would_join_legacy(*capture, *stream), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    }
  }
  if (!stream->capture) return;
  const Capture& capture = *stream->capture;
  *status = capture.invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED : CU_STREAM_CAPTURE_STATUS_ACTIVE;
  if (capture.invalidated) return;
  // Every edge is an ordinary one.
  auto& plain_edges = global<std::vector<CUgraphEdgeData>>();
  plain_edges.resize(std::max(plain_edges.size(), stream->frontier.size()));
  set_optional(id, capture.id);
  set_optional(graph, Graphs::of(*capture.graph));
  set_optional(dependencies, stream->frontier.data());
  set_optional(edges, plain_edges.data());
  set_optional(count, stream->frontier.size());
}

void get_info_v2(CUstream handle, CUstreamCaptureStatus* status, cuuint64_t* id, CUgraph* graph,
                 const CUgraphNode** dependencies, size_t* count) {
  get_info_v3(handle, status, id, graph, dependencies, nullptr, count);
}

void get_info(CUstream handle, CUstreamCaptureStatus* status, cuuint64_t* id) {
  get_info_v2(handle, status, id, nullptr, nullptr, nullptr);
}

void is_capturing(CUstream handle, CUstreamCaptureStatus* status) { get_info(handle, status, nullptr); }

void update_dependencies(CUstream handle, CUgraphNode* dependencies, size_t count, unsigned flags) {
  const auto stream = stream_of(handle);
  require(captures(*stream), CUDA_ERROR_ILLEGAL_STATE);
  const std::vector<CUgraphNode> nodes = nodes_of(*stream->capture->graph, dependencies, count);
  if (flags == CU_STREAM_SET_CAPTURE_DEPENDENCIES) stream->frontier.clear();
  extend_frontier(*stream, nodes);
}

void update_dependencies_v2(CUstream handle, CUgraphNode* dependencies, const void*, size_t count,
                            unsigned flags) {
  update_dependencies(handle, dependencies, count, flags);
}

void exchange_mode(CUstreamCaptureMode* mode) {
  require(at(mode) <= CU_STREAM_CAPTURE_MODE_RELAXED);
  std::swap(*mode, this_thread().capture_mode);
}

}  // namespace

bool captures(Stream& stream) {
  if (stream.kind == StreamKind::kLegacy) {
    invalidate_where(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                     [&](const Capture& capture) { return would_join_legacy(capture, stream); });
  }
  if (!stream.capture) return false;
  require(!stream.capture->invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  return true;
}

void capture_node(Stream& stream, const Work& work) {
  Capture& capture = *stream.capture;
  const bool for_graphs_only =
      work.params.type == CU_GRAPH_NODE_TYPE_HOST || !work.memory_operations.empty() || work.block;
  require(!capture.to_graphics || !for_graphs_only, CUDA_ERROR_NOT_SUPPORTED);
  stream.frontier = {capture.recaptured ? recapture_node(stream, work, (*capture.recaptured)++)
                                        : add_node(*capture.graph, work, stream.frontier)};
}

void join_capture(Stream& stream, const Event& event) {
  Capture& capture = *event.capture;
  require(capture.origin != nullptr);
  if (stream.kind == StreamKind::kLegacy) invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  if (!stream.capture) {
    stream.capture = event.capture;
    capture.streams.push_back(stream.shared_from_this());
  } else if (stream.capture != event.capture) {
    stream.capture->invalidated = true;
    invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_MERGE);
  }
  extend_frontier(stream, event.frontier);
}

void leave_capture(Stream& stream) {
  if (stream.capture && stream.capture->origin == &stream) close(stream, false);
}

void abandon_captures(const Context& context) {
  for (const auto& capture : Captures(global<Captures>())) {
    if (capture->origin->context == &context) close(*capture->origin, false);
  }
}

void invalidate(Capture& capture, CUresult code) {
  capture.invalidated = true;
  fail(code);
}

void forbid_capture(Stream& stream) {
  if (captures(stream)) invalidate(*stream.capture);
}

void forbid_captures_in(const Context& context) {
  invalidate_where(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                   [&](const Capture& capture) { return context.includes(*capture.origin->context); });
}

void unsafe_during_capture() {
  const Thread& thread = this_thread();
  if (thread.capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return;
  invalidate_where(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, [&](const Capture& capture) {
    if (capture.thread == &thread) return capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    return capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
           thread.capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
  });
}

TWINS(cuStreamBeginCapture, , _ptsz, 10000, begin);
TWINS(cuStreamBeginCapture, _v2, _ptsz, 10010, begin_v2);
TWINS(cuStreamBeginCaptureToGraph, , _ptsz, 12030, begin_to_graph);
TWINS(cuStreamBeginRecaptureToGraph, , _ptsz, 13030, begin_again);
TWINS(cuStreamBeginCaptureToCig, , _ptsz, 13010, begin_to_graphics);
TWINS(cuStreamEndCaptureToCig, , _ptsz, 13010, end_to_graphics);
TWINS(cuStreamEndCapture, , _ptsz, 10000, end);
TWINS(cuStreamIsCapturing, , _ptsz, 10000, is_capturing);
TWINS(cuStreamGetCaptureInfo, , _ptsz, 10010, get_info);
TWINS(cuStreamGetCaptureInfo, _v2, _ptsz, 11030, get_info_v2);
TWINS(cuStreamGetCaptureInfo, _v3, _ptsz, 12030, get_info_v3);
TWINS(cuStreamUpdateCaptureDependencies, , _ptsz, 11030, update_dependencies);
TWINS(cuStreamUpdateCaptureDependencies, _v2, _ptsz, 12030, update_dependencies_v2);
ENTRY(cuThreadExchangeStreamCaptureMode, , 10010, exchange_mode);

}  // namespace memguard::sim
