#pragma once

#include <memory>
#include <vector>

#include "tests/simulators/cuda/tool.h"
#include "tests/simulators/cuda/work.h"

namespace memguard::sim {

/// Its destructor calls the program's. Each reference that the API counts is a shared_ptr to it.
struct UserObject;

struct Node {
  Node(Graph& owner, Work content, std::vector<CUgraphNode> after);
  Node(const Node&) = delete;
  ~Node();

  CUgraphNode handle() { return reinterpret_cast<CUgraphNode>(this); }
  /// A tool is told the node that this one was cloned from, but only while that lives.
  Tool::Node for_tool() const;

  Graph* graph;
  Work work;
  std::vector<CUgraphNode> dependencies;
  uint64_t id;
  // The node that this one was cloned from, which may be gone.
  CUgraphNode original = nullptr;
  uint64_t original_id = 0;
  bool enabled = true;
};

struct Graph {
  std::vector<std::unique_ptr<Node>> nodes;
  std::vector<std::shared_ptr<UserObject>> user_objects;
};

/// The graphs that the program owns. Child graphs belong to their nodes.
using Graphs = Handles<Graph, CUgraph>;

Graph& graph_of(CUgraph handle);
Node& node_of(CUgraphNode handle);

/// A dependency list, checked to hold distinct nodes of `graph`.
std::vector<CUgraphNode> nodes_of(const Graph& graph, const CUgraphNode* list, size_t count);

CUgraphNode add_node(Graph& graph, const Work& work, std::vector<CUgraphNode> dependencies);
std::shared_ptr<Graph> clone(const Graph& graph);
Node& find_in_clone(const Graph& copy, CUgraphNode original);

/// The copy of a node that an executable graph runs.
Node& node_in_exec(CUgraphExec exec, CUgraphNode original);
void enqueue_graph(Stream& stream, const Graph& graph);

}  // namespace memguard::sim
