// One operation, as either a stream or a graph node holds it.
#pragma once

#include <memory>
#include <vector>

#include "tests/simulators/cuda/queue.h"

namespace memguard::sim {

struct Graph;
struct Launch;
class GraphBlock;

struct Work {
  explicit Work(CUgraphNodeType type) { params.type = type; }

  CUgraphNodeParams params{};
  std::vector<Context*> contexts;  // that a cuMemcpyPeer-family copy names
  std::vector<CUstreamBatchMemOpParams> memory_operations;
  std::shared_ptr<const Launch> launch;
  std::shared_ptr<Graph> child;
  std::shared_ptr<GraphBlock> block;
};

/// Fails as the driver does when it is given this work for a graph.
void check_node(const Work& work, const Context& context);

/// Queues a graph node's work. Its addresses mean what they hold now, and are no longer checked.
void enqueue_node(Stream& stream, const Work& work, const Node* node = nullptr);

/// Checks the work, and then captures or queues it.
void submit(Stream& stream, const Work& work);

Task host_task(std::function<void()> callback);

}  // namespace memguard::sim
