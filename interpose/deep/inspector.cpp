#include "interpose/deep/inspector.h"

#include <cstdlib>

#include "analysis/core/text/text.h"
#include "analysis/order/kernels/fault.h"
#include "interpose/process/exit_summary.h"

namespace memguard {
namespace {

constinit std::atomic<Inspector*> g_inspector{nullptr};
constinit std::atomic<Runtime*> g_inspected{nullptr};

void finish_all() {
  Runtime* runtime = Runtime::current();
  if (runtime == nullptr || runtime != g_inspected) return;
  if (const Scope scope; scope) shielded(*runtime, [&] { g_inspector.load()->finish(scope.thread(), 0); });
}

// The calls of cuBLAS, cuDNN and NCCL are checked in place of their kernels.
bool is_checked(const Kernel& kernel) { return kernel.maker() != Maker::vendor && kernel.has_layout(); }

uint64_t digest_of(const Kernel& kernel, const LaunchValues& values) {
  std::string all = concat(address_of(&kernel), ' ', values.grid_x, ' ', values.grid_y, ' ');
  kernel.each_parameter(values, [&](uint16_t, std::span<const std::byte> bytes) {
    all.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  });
  return std::hash<std::string>()(all);
}

}  // namespace

void Inspector::start(Runtime& runtime, Library& library, Patcher& patcher) {
  runtime.table.keep_recent_ends();
  g_inspector = new Inspector(runtime, library, patcher);
  g_inspected = &runtime;
  g_before_flush = finish_all;
  g_summary_notes[1] = [](Runtime& own) {
    const std::string note = &own == g_inspected ? g_inspector.load()->note() : "";
    return std::vector<std::string>(note.empty() ? 0 : 1, note);
  };
}

Inspector* Inspector::of(const ThreadState& thread, const Library* library) {
  if (!thread.deep || thread.runtime != g_inspected) return nullptr;
  Inspector* inspector = g_inspector;
  return library == nullptr || library == &inspector->library_ ? inspector : nullptr;
}

Inspector::Inspector(Runtime& runtime, Library& library, Patcher& patcher)
    : runtime_(runtime),
      library_(library),
      patcher_(patcher),
      ordering_(Ordering::of(runtime, library.backend(runtime))),
      answers_(runtime, library, patcher) {}

std::shared_ptr<Inspection> Inspector::new_inspection(Handle context) {
  // It runs before the runtime's own handlers, which were set earlier.
  std::call_once(exit_handler_, [] { std::atexit(finish_all); });
  const std::lock_guard lock(contexts_mutex_);
  std::shared_ptr<Sheets>& sheets = sheets_[context];
  if (!sheets) sheets = std::make_shared<Sheets>(ordering_.backend.actions);
  return std::make_shared<Inspection>(context, sheets);
}

Handle Inspector::own_stream() {
  const std::lock_guard lock(contexts_mutex_);
  Handle& own = own_streams_[ordering_.backend.questions.current_context()];
  if (own == 0) own = ordering_.backend.actions.create_stream();
  return own;
}

// Of work that may be waiting for this thread. It needs the lock on patching, which keeps new such work out.
bool Inspector::is_device_free(ThreadState& thread, Handle context) {
  const bool may_be_held_up =
      ordering_.races.host_functions != 0 || ordering_.schedule.has_opaque_work(context);
  return !may_be_held_up || ordering_.waits.drain(thread, context, patch_patience_);
}

// To patch waits for the device.
bool Inspector::patch(ThreadState& thread, const KernelCode& code, Handle context, const Stream& stream) {
  if (const Patcher::State state = patcher_.state_of(code); state != Patcher::State::bare)
    return state == Patcher::State::patched;
  const std::lock_guard lock(patching_);
  if (runtime_.open_captures != 0 || !is_device_free(thread, context)) return false;
  const Visiting visiting(ordering_.backend.actions, stream);
  return visiting && patcher_.patch(code) == Patcher::State::patched;
}

std::shared_ptr<Inspection> Inspector::for_launch(ThreadState& thread, const Kernel& kernel, Handle function,
                                                  const LaunchValues& values, const Stream& stream,
                                                  StreamState& state) {
  if (kernel.maker() == Maker::vendor) return nullptr;
  const Handle context = ordering_.schedule.owner_of(state.id);
  const std::shared_ptr<const KernelCode> code = is_checked(kernel) ? patcher_.code_of(function) : nullptr;
  auto inspection = code && patch(thread, *code, context, stream) ? new_inspection(context) : nullptr;
  // A trace tells whether the table of known kernels is right.
  const bool holds_row = thread.tracing && kernel.is_known();
  const auto given = [&] {
    return std::make_shared<inside::Given>(holds_row
                                               ? inside::claimed_by(kernel, values, runtime_.table)
                                               : inside::given_to(kernel, values, runtime_.table, false));
  };
  if (inspection && inspection->add({&kernel, code, given(), holds_row}, stream)) return inspection;
  // One without parameters may be known to have none.
  if (!kernel.takes_no_address()) ++unchecked_;
  return nullptr;
}

std::shared_ptr<Inspection> Inspector::for_graph(std::span<const KernelNode> nodes, const Stream& stream,
                                                 StreamState& state) {
  const Handle context = ordering_.schedule.owner_of(state.id);
  std::shared_ptr<Inspection> inspection = new_inspection(context);
  for (const KernelNode& node : nodes) {
    if (!node.given) continue;
    const std::shared_ptr<const KernelCode> code = node.grid != 0 ? patcher_.code_of(node.function) : nullptr;
    if (!code || patcher_.state_of(*code) != Patcher::State::patched ||
        !inspection->add({node.kernel, code, node.given, false, node.number, node.grid}, stream))
      ++unchecked_;
  }
  if (inspection->parts.empty() || inspection->add_directory(stream)) return inspection;
  unchecked_ += inspection->parts.size();
  return new_inspection(context);
}

// The graph's launch will wait for the upload, whose stream may share a hardware queue with any other.
void Inspector::number(ThreadState& thread, std::span<KernelNode> nodes, FunctionRef<void(Handle)> upload) {
  struct Listener final : Offers {
    inside::Pass pass_for(const Launch& launch) override {
      if (const auto known = grids.find(launch.node); known != grids.end()) *known->second = launch.grid;
      return {};
    }
    std::unordered_map<Handle, uint64_t*> grids;
  } listener;
  for (KernelNode& node : nodes) {
    if (node.given) listener.grids[node.node] = &node.grid;
  }
  Questions& questions = ordering_.backend.questions;
  const Handle stream = listener.grids.empty() ? 0 : own_stream();
  if (stream == 0) return;
  const std::lock_guard lock(patching_);
  if (!is_device_free(thread, questions.owner_of(questions.current_context()))) return;
  const Visiting visiting(ordering_.backend.actions, {stream, false});
  if (!visiting) return;
  t_offers = &listener;
  upload(stream);
  t_offers = nullptr;
}

// A graph's blocks have ended, and others have their addresses, long before it is instantiated.
void Inspector::captured(const Kernel& kernel, const LaunchValues& values) {
  constexpr size_t kMostKept = 1 << 17;
  if (!is_checked(kernel)) return;
  auto given = std::make_shared<inside::Given>(inside::given_to(kernel, values, runtime_.table, true));
  const uint64_t digest = digest_of(kernel, values);
  const std::lock_guard lock(mutex_);
  if (captures_.size() >= kMostKept) captures_.clear();
  Capture& capture = captures_[digest];
  const auto bytes = &inside::GivenBlock::bytes;
  if (capture.given && !capture.is_in_a_graph &&
      !std::ranges::equal(capture.given->blocks, given->blocks, {}, bytes, bytes))
    given->add(*capture.given);
  capture = {given};
}

void Inspector::patch_for_graph(ThreadState& thread, const Kernel& kernel, Handle function) {
  Questions& questions = ordering_.backend.questions;
  if (const auto code = is_checked(kernel) ? patcher_.code_of(function) : nullptr)
    patch(thread, *code, questions.owner_of(questions.current_context()), {kPerThreadStream, false});
}

void Inspector::describe(KernelNode& node, const LaunchValues& values) {
  if (const auto code = patcher_.code_of(node.function)) {
    const std::lock_guard lock(patching_);
    patcher_.leave_bare(*code);
  }
  if (!is_checked(*node.kernel)) return;
  const uint64_t digest = digest_of(*node.kernel, values);
  std::unique_lock lock(mutex_);
  if (const auto capture = captures_.find(digest); capture != captures_.end()) {
    capture->second.is_in_a_graph = true;
    node.given = capture->second.given;
    return;
  }
  lock.unlock();
  node.given = std::make_shared<inside::Given>(inside::given_to(*node.kernel, values, runtime_.table, false));
}

// The upload waits only for what the launch would wait for. Replays that overlap share one answer.
bool Inspector::begin(ThreadState& thread, const std::shared_ptr<Inspection>& inspection,
                      const Stream& stream, StreamState& state, Tick tick, const Issuer& issuer) {
  if (inspection->parts.empty()) return false;
  const Inspection::Round round{issuer, ordering_.schedule.name_of(state.id).value_or(StreamName{}),
                                runtime_.table.view().moment()};
  std::unique_lock lock(mutex_);
  const bool is_first = inspection->in_flight++ == 0;
  if (is_first) inspection->round = round;
  pending_[state.id].push_back({inspection, tick, state.evictions});
  lock.unlock();
  return is_first ? inspection->upload(ordering_.backend.actions, stream, thread.sheet_image)
                  : inspection->is_uploaded();
}

void Inspector::end(ThreadState& thread, Inspection& inspection, StreamState& state) {
  unchecked_ += inspection.take_missed();
  for (const Inspection::Part& part : inspection.parts) patcher_.start_of(*part.code);
  std::vector<Answered> answered;
  std::unique_lock lock(mutex_);
  take_ended(state.id, nullptr, answered);
  lock.unlock();
  answers_.report(thread, answered, std::nullopt);
}

void Inspector::take_ended(StreamId id, const Clock* whole_context, std::vector<Answered>& answered) {
  const auto take = [&](std::deque<Pending>& from) {
    if (--from.front().inspection->in_flight == 0) from.front().inspection->take_answers(true, answered);
    from.pop_front();
  };
  const StreamState& stream = ordering_.schedule[id];
  std::deque<Pending>& pending = pending_[id];
  std::deque<Pending>& lost = lost_[id];
  while (!pending.empty() && stream.has_ended(pending.front().tick)) {
    if (pending.front().evictions == stream.evictions) {
      take(pending);
    } else {
      lost.push_back(std::move(pending.front()));
      pending.pop_front();
    }
  }
  while (whole_context != nullptr && !lost.empty() && (*whole_context)[id] >= lost.front().tick &&
         lost.front().inspection->context == ordering_.schedule.owner_of(id))
    take(lost);
}

void Inspector::collect(ThreadState& thread, const Clock* whole_context) {
  std::vector<Answered> answered;
  std::unique_lock lock(mutex_);
  for (StreamId id = 0; id < kFollowedStreams; ++id) take_ended(id, whole_context, answered);
  lock.unlock();
  answers_.report(thread, answered, std::nullopt);
}

std::vector<Answered> Inspector::take_unfinished(Handle context) {
  std::vector<Answered> answered;
  for (const auto* streams : {&lost_, &pending_}) {
    for (const std::deque<Pending>& stream : *streams) {
      for (const Pending& pending : stream) {
        if (context == 0 || pending.inspection->context == context)
          pending.inspection->take_answers(false, answered);
      }
    }
  }
  return answered;
}

void Inspector::finish(ThreadState& thread, Handle context) {
  collect(thread);
  std::unique_lock lock(mutex_);
  const bool any = !std::ranges::all_of(pending_, &std::deque<Pending>::empty);
  lock.unlock();
  if (any) ordering_.waits.drain(thread, context, end_patience_);
  collect(thread);
  lock.lock();
  const std::vector<Answered> answered = take_unfinished(context);
  lock.unlock();
  answers_.report(thread, answered, std::nullopt);
}

void Inspector::faulted(ThreadState& thread, Handle context, const GpuFault& fault) {
  collect(thread);
  std::unique_lock lock(mutex_);
  const std::vector<Answered> answered = take_unfinished(context);
  lock.unlock();
  const bool by_address = fault.kind == FaultKind::bad_address && !(fault.place && fault.place->on_chip);
  answers_.report(thread, answered,
                  by_address ? std::optional(fault.place ? fault.place->bytes : Range{}) : std::nullopt);
}

void Inspector::context_ended(Handle context) {
  {
    const std::lock_guard lock(contexts_mutex_);
    sheets_.erase(context);
    own_streams_.erase(context);
  }
  const std::lock_guard lock(mutex_);
  for (auto* streams : {&lost_, &pending_}) {
    for (std::deque<Pending>& stream : *streams)
      std::erase_if(stream, [&](const Pending& pending) { return pending.inspection->context == context; });
  }
}

std::string Inspector::note() const {
  if (unchecked_ == 0) return {};
  return concat(
      "the accesses of ", count_text(unchecked_, "launch", "launches"),
      " were not checked: its kernel could not be patched then, or there was no room for its bounds");
}

}  // namespace memguard
