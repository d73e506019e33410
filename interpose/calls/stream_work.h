// One call's work on its way into a stream: gathers what it touches, settles its hazards, forwards it, and
// keeps it as pending.
#pragma once

#include "analysis/checks/touches.h"
#include "interpose/races/ordering.h"

namespace memguard {

// Make it within a Scope; `forward` may leave that. At the level `copies`, and under capture, it only
// forwards.
//
//     StreamWork work(thread, route, stream);
//     work.add_side(operand, Side::destination);
//     return work.run([&] { return call(arguments...); });
//
// A library sets ThreadState::uses_known while it forwards, so that nothing is guessed from its kernels'
// arguments.
class StreamWork {
 public:
  // Without a stream, for work that the host does at once.
  StreamWork(ThreadState& thread, const Route& route, const std::optional<Stream>& stream,
             const UpperLibrary* upper = nullptr);
  StreamWork(const StreamWork&) = delete;
  StreamWork& operator=(const StreamWork&) = delete;
  ~StreamWork();

  explicit operator bool() const { return ordering_ != nullptr; }
  Ordering& ordering() const { return *ordering_; }

  // The call's only copy or fill, which also decides whether it waits. It must last until run() returns.
  void add_transfer(const Transfer& transfer);
  // One of several.
  void add_entry(const Transfer& transfer);
  // Bytes that are read (`source`) or written (`destination`).
  void add_side(const Transfer& transfer, Side side);
  void add_end(Range range);
  // The words must last until run() returns.
  void add_launch(const Kernel& kernel, std::span<const Touch> touches, std::span<const Word> words);
  // It adds to `stale` if the word names ended memory.
  void add_graph_word(const KernelNode& node, const Word& word, std::vector<Use>& stale);
  void add_graph(std::shared_ptr<const std::vector<KernelNode>> nodes) { queued_.nodes = std::move(nodes); }

  // Order that the work has beyond its stream's.
  bool waits_unseen = false;
  bool signals_before = false;  // the host may learn unseen that the work before it is done
  bool signals_after = false;   // or that it is, too

  bool returns_when_done = false;  // for work that is no transfer

  Status run(FunctionRef<Status()> forward);

 private:
  // What is done when the call returns.
  enum class Done : uint8_t { nothing, earlier_work, all };

  template <class Step>
  void if_ordered(const Step& step);
  Touches touches() { return {*thread_.table, thread_.ranges, touches_}; }
  LaterCall call() const { return {thread_, route_, upper_, download_}; }
  std::optional<Status> before_call(FunctionRef<Status()> forward);
  void after_call();

  ThreadState& thread_;
  const Route& route_;
  const UpperLibrary* upper_;
  Stream stream_;
  Ordering* ordering_ = nullptr;
  Schedule::Seat seat_;
  std::vector<Touch> touches_;
  Queued queued_;
  Done done_ = Done::nothing;
  const Transfer* download_ = nullptr;
  Range upload_;  // the first row of a pinned source, which is then the first touch
  std::optional<Uploads::Sample> sample_;
  std::optional<Schedule::Moment> moment_;
};

}  // namespace memguard
