// The shape of graphs: nodes, edges, clones and user objects.
#include "tests/simulators/cuda/graph.h"

#include <algorithm>
#include <unordered_set>

namespace memguard::sim {

struct UserObject : std::enable_shared_from_this<UserObject> {
  UserObject(void* pointer, CUhostFn function) : data(pointer), destroy(function) {
    global<std::unordered_set<const UserObject*>>().insert(this);
  }
  ~UserObject() {
    global<std::unordered_set<const UserObject*>>().erase(this);
    start_callback_after_call([pointer = data, function = destroy] { function(pointer); });
  }

  void* data;
  CUhostFn destroy;
  size_t program_references = 0;
  std::shared_ptr<UserObject> held_by_program;
};

namespace {

using LiveNodes = std::unordered_set<CUgraphNode>;

/// The driver's way to return a list: a null array asks for the count, and spare places are zeroed.
template <class T>
void give_list(const std::vector<T>& list, T* out, size_t* count) {
  const size_t room = at(count);
  for (size_t i = 0; out != nullptr && i < room; ++i) out[i] = i < list.size() ? list[i] : T{};
  *count = out != nullptr ? std::min(room, list.size()) : list.size();
}

void give_plain_edges(CUgraphEdgeData* edges, size_t count) {
  if (edges != nullptr) std::fill_n(edges, count, CUgraphEdgeData{});
}

template <class Predicate>
std::vector<CUgraphNode> select(const Graph& graph, Predicate wanted) {
  std::vector<CUgraphNode> list;
  for (const auto& node : graph.nodes) {
    if (wanted(*node)) list.push_back(node->handle());
  }
  return list;
}

bool depends_on(const Node& node, CUgraphNode earlier) {
  return std::count(node.dependencies.begin(), node.dependencies.end(), earlier) != 0;
}

void create(CUgraph* out, unsigned flags) {
  require(out != nullptr && flags == 0);
  *out = Graphs::add(std::make_shared<Graph>());
}

void destroy(CUgraph handle) { Graphs::remove(handle); }

void clone_graph(CUgraph* out, CUgraph handle) {
  const Graph& graph = graph_of(handle);
  require(select(graph, [](const Node& node) { return node.work.block != nullptr; }).empty(),
          CUDA_ERROR_NOT_SUPPORTED);
  at(out) = Graphs::add(clone(graph));
}

void find_clone(CUgraphNode* out, CUgraphNode original, CUgraph copy) {
  at(out) = find_in_clone(graph_of(copy), original).handle();
}

void get_type(CUgraphNode handle, CUgraphNodeType* out) { at(out) = node_of(handle).work.params.type; }

void get_nodes(CUgraph handle, CUgraphNode* out, size_t* count) {
  give_list(select(graph_of(handle), [](const Node&) { return true; }), out, count);
}

void get_roots(CUgraph handle, CUgraphNode* out, size_t* count) {
  give_list(select(graph_of(handle), [](const Node& node) { return node.dependencies.empty(); }), out, count);
}

void get_dependencies(CUgraphNode handle, CUgraphNode* out, size_t* count) {
  give_list(node_of(handle).dependencies, out, count);
}

void get_dependents(CUgraphNode handle, CUgraphNode* out, size_t* count) {
  give_list(select(*node_of(handle).graph, [&](const Node& node) { return depends_on(node, handle); }), out,
            count);
}

template <auto kQuery>
void with_edges(CUgraphNode handle, CUgraphNode* out, CUgraphEdgeData* edges, size_t* count) {
  kQuery(handle, out, count);
  give_plain_edges(edges, *count);
}

void get_edges_v2(CUgraph handle, CUgraphNode* from, CUgraphNode* to, CUgraphEdgeData* edges, size_t* count) {
  std::vector<CUgraphNode> starts;
  std::vector<CUgraphNode> ends;
  for (const auto& node : graph_of(handle).nodes) {
    starts.insert(starts.end(), node->dependencies.begin(), node->dependencies.end());
    ends.resize(starts.size(), node->handle());
  }
  size_t room = at(count);
  give_list(starts, from, &room);
  give_list(ends, to, count);
  give_plain_edges(edges, *count);
}

void get_edges(CUgraph handle, CUgraphNode* from, CUgraphNode* to, size_t* count) {
  get_edges_v2(handle, from, to, nullptr, count);
}

template <bool kAdd>
void edit_edges(CUgraph handle, const CUgraphNode* from, const CUgraphNode* to, size_t count) {
  const Graph& graph = graph_of(handle);
  require(count == 0 || (from != nullptr && to != nullptr));
  for (size_t i = 0; i < count; ++i) {
    const CUgraphNode ends[] = {from[i], to[i]};
    Node& node = node_of(nodes_of(graph, ends, 2)[1]);
    require(depends_on(node, from[i]) != kAdd);
    if (kAdd) {
      node.dependencies.push_back(from[i]);
    } else {
      std::erase(node.dependencies, from[i]);
    }
  }
}

template <bool kAdd>
void edit_edges_v2(CUgraph handle, const CUgraphNode* from, const CUgraphNode* to, const void*,
                   size_t count) {
  edit_edges<kAdd>(handle, from, to, count);
}

void destroy_node(CUgraphNode handle) {
  Graph& graph = *node_of(handle).graph;
  for (const auto& node : graph.nodes) std::erase(node->dependencies, handle);
  std::erase_if(graph.nodes, [&](const auto& node) { return node->handle() == handle; });
}

std::shared_ptr<UserObject> object_of(CUuserObject handle) {
  auto* object = reinterpret_cast<UserObject*>(handle);
  require(global<std::unordered_set<const UserObject*>>().contains(object));
  return object->shared_from_this();
}

void retain_object(CUuserObject handle, unsigned count) {
  const auto object = object_of(handle);
  require(count > 0);
  object->program_references += count;
  object->held_by_program = object;
}

void release_object(CUuserObject handle, unsigned count) {
  const auto object = object_of(handle);
  require(count > 0 && count <= object->program_references);
  object->program_references -= count;
  if (object->program_references == 0) object->held_by_program.reset();
}

void create_object(CUuserObject* out, void* data, CUhostFn destructor, unsigned count, unsigned flags) {
  require(out != nullptr && destructor != nullptr && count > 0 && flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
  const auto object = std::make_shared<UserObject>(data, destructor);
  *out = reinterpret_cast<CUuserObject>(object.get());
  retain_object(*out, count);
}

void graph_retain_object(CUgraph handle, CUuserObject object_handle, unsigned count, unsigned flags) {
  auto& objects = graph_of(handle).user_objects;
  const auto object = object_of(object_handle);
  require(count > 0 && flags <= CU_GRAPH_USER_OBJECT_MOVE);
  if (flags == CU_GRAPH_USER_OBJECT_MOVE) release_object(object_handle, count);
  objects.insert(objects.end(), count, object);
}

void graph_release_object(CUgraph handle, CUuserObject object_handle, unsigned count) {
  auto& objects = graph_of(handle).user_objects;
  const auto object = object_of(object_handle);
  require(count > 0 && count <= std::count(objects.begin(), objects.end(), object));
  while (count-- > 0) objects.erase(std::find(objects.begin(), objects.end(), object));
}

}  // namespace

Node::Node(Graph& owner, Work content, std::vector<CUgraphNode> after)
    : graph(&owner), work(std::move(content)), dependencies(std::move(after)) {
  static uint64_t last_id = 0;
  id = ++last_id;
  global<LiveNodes>().insert(handle());
}

Node::~Node() { global<LiveNodes>().erase(handle()); }

Tool::Node Node::for_tool() const {
  const bool lives = global<LiveNodes>().contains(original) && node_of(original).id == original_id;
  return {lives ? static_cast<const void*>(original) : this, id};
}

Graph& graph_of(CUgraph handle) {
  if (Graphs::all().contains(handle)) return *Graphs::get(handle);
  for (CUgraphNode node : global<LiveNodes>()) {
    const auto& child = node_of(node).work.child;
    if (child && Graphs::of(*child) == handle) return *child;
  }
  fail(CUDA_ERROR_INVALID_VALUE);
}

Node& node_of(CUgraphNode handle) {
  require(global<LiveNodes>().contains(handle));
  return *reinterpret_cast<Node*>(handle);
}

std::vector<CUgraphNode> nodes_of(const Graph& graph, const CUgraphNode* list, size_t count) {
  require(count == 0 || list != nullptr);
  std::vector<CUgraphNode> nodes(list, list + count);
  for (CUgraphNode node : nodes) require(node_of(node).graph == &graph);
  require(LiveNodes(nodes.begin(), nodes.end()).size() == count);
  return nodes;
}

CUgraphNode add_node(Graph& graph, const Work& work, std::vector<CUgraphNode> dependencies) {
  return graph.nodes.emplace_back(std::make_unique<Node>(graph, work, std::move(dependencies)))->handle();
}

std::shared_ptr<Graph> clone(const Graph& graph) {
  auto copy = std::make_shared<Graph>();
  copy->user_objects = graph.user_objects;
  std::unordered_map<CUgraphNode, CUgraphNode> twins;
  for (const auto& node : graph.nodes) {
    twins[node->handle()] = add_node(*copy, node->work, node->dependencies);
    Node& twin = *copy->nodes.back();
    twin.original = node->handle();
    twin.original_id = node->id;
    if (twin.work.child) twin.work.child = clone(*twin.work.child);
  }
  for (const auto& twin : copy->nodes) {
    for (CUgraphNode& dependency : twin->dependencies) dependency = twins[dependency];
  }
  return copy;
}

Node& find_in_clone(const Graph& copy, CUgraphNode original) {
  const uint64_t id = node_of(original).id;
  const std::vector<CUgraphNode> found =
      select(copy, [&](const Node& node) { return node.original_id == id; });
  require(!found.empty());
  return node_of(found.front());
}

ENTRY(cuGraphCreate, , 10000, create);
ENTRY(cuGraphDestroy, , 10000, destroy);
ENTRY(cuGraphClone, , 10000, clone_graph);
ENTRY(cuGraphNodeFindInClone, , 10000, find_clone);
ENTRY(cuGraphNodeGetType, , 10000, get_type);
ENTRY(cuGraphGetNodes, , 10000, get_nodes);
ENTRY(cuGraphGetRootNodes, , 10000, get_roots);
ENTRY(cuGraphGetEdges, , 10000, get_edges);
ENTRY(cuGraphGetEdges, _v2, 12030, get_edges_v2);
ENTRY(cuGraphNodeGetDependencies, , 10000, get_dependencies);
ENTRY(cuGraphNodeGetDependencies, _v2, 12030, with_edges<get_dependencies>);
ENTRY(cuGraphNodeGetDependentNodes, , 10000, get_dependents);
ENTRY(cuGraphNodeGetDependentNodes, _v2, 12030, with_edges<get_dependents>);
ENTRY(cuGraphAddDependencies, , 10000, edit_edges<true>);
ENTRY(cuGraphAddDependencies, _v2, 12030, edit_edges_v2<true>);
ENTRY(cuGraphRemoveDependencies, , 10000, edit_edges<false>);
ENTRY(cuGraphRemoveDependencies, _v2, 12030, edit_edges_v2<false>);
ENTRY(cuGraphDestroyNode, , 10000, destroy_node);
ENTRY(cuUserObjectCreate, , 11030, create_object);
ENTRY(cuUserObjectRetain, , 11030, retain_object);
ENTRY(cuUserObjectRelease, , 11030, release_object);
ENTRY(cuGraphRetainUserObject, , 11030, graph_retain_object);
ENTRY(cuGraphReleaseUserObject, , 11030, graph_release_object);

}  // namespace memguard::sim
