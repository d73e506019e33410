// Collectives, sends and receives, which name their buffers and their stream exactly.
#include <fmt/format.h>

#include "analysis/core/text/text.h"
#include "interpose/frontends/nccl/calls.h"
#include "interpose/frontends/nccl/groups.h"

namespace memguard::nccl {
namespace {

using libraries::Operand;

enum Companion : size_t { kCommCount, kCommUserRank, kGetVersion };

constinit libraries::Family g_nccl{{"libnccl", kSystemError, libraries::cuda_backend, libraries::wrap_lookup},
                                   {},
                                   {"ncclCommCount", "ncclCommUserRank", "ncclGetVersion"},
                                   "librccl"};

constinit Library g_rccl{"librccl", kSystemError, libraries::hip_backend};

constexpr UpperLibrary kTerms{kInvalidArgument, status_text};
constexpr uint64_t kNoType = UINT64_MAX;

class CollectiveCall final : public libraries::LibraryCall {
 public:
  explicit CollectiveCall(const libraries::Invocation& invocation)
      : LibraryCall(invocation, kTerms, Level::standard),
        row_(static_cast<const Collective&>(invocation.signature)) {
    may_be_deferred_ = true;
  }

  // NCCL fails a group that has an invalid call, and runs none of it. So it is given one for a refused call.
  Status run_or_fail_group() {
    const Status status = run();
    if (status == 0 || status == kInProgress || !fail_group() || !awaits_queueing_) return status;
    libraries::Invocation invalid = call_;
    invalid.words[row_.parameters.find('t')] = kNoType;
    invalid.forward();
    return status;
  }

 private:
  bool has(char letter) const { return row_.parameters.find(letter) != std::string_view::npos; }
  uint64_t word(char letter) const { return has(letter) ? call_.words[row_.parameters.find(letter)] : 0; }
  Share share_of(const Buffer& buffer) const {
    return !has('o') || static_cast<int>(word('o')) == rank_ ? buffer.at_root : buffer.elsewhere;
  }
  Size bytes_of(Share share) const {
    const Size shares = share == Share::each_rank ? ranks_ : share == Share::one ? 1 : 0;
    return (Checked(word('n')) * element_ * shares).saturated();
  }

  bool read(ThreadState& thread) override {
    if (row_.effect != StreamCall::Effect::none) {
      int version = 0;
      if (!call_.ask(kGetVersion, &version) || version < OneSided::kFirstVersion) return false;
      thread.table->note_unread_work();  // another rank may put data into a window
    }
    const auto type = static_cast<uint32_t>(word('t'));
    const uint64_t communicator = word('c');
    const bool ranks_matter =
        has('o') || row_.send.at_root == Share::each_rank || row_.receive.at_root == Share::each_rank;
    if (communicator == 0 || type >= kElementSizes.size() ||
        (ranks_matter &&
         !(call_.ask(kCommCount, communicator, &ranks_) && call_.ask(kCommUserRank, communicator, &rank_))) ||
        static_cast<uint32_t>(word('o')) >= static_cast<uint32_t>(ranks_))
      return false;
    element_ = kElementSizes[type];
    stream_ = {word('q'), false};
    const Range sent = Range::of(word('s') | word('b'), bytes_of(share_of(row_.send)));
    const Address to = word('r') | word('b');
    Operand received{1, Side::destination, {to, bytes_of(share_of(row_.receive))}};
    // In place, the rank's own part stays as it is. Of what lies before and after it, the larger is taken.
    const Range all = Range::of(to, received.bytes.width);
    if (row_.keeps_own && !sent.empty() && all.intersects(sent)) {
      const Range own = sent.clipped_to(all);
      const Range rest =
          own.begin - all.begin > all.end - own.end ? Range{all.begin, own.begin} : Range{own.end, all.end};
      received.touched = {rest.begin, rest.size()};
      if (own == all) received.bytes = {};
    }
    add(received);
    add({0, Side::source, {sent.begin, bytes_of(share_of(row_.send))}});
    awaits_queueing_ = true;
    return true;
  }

  Status queue(ThreadState& thread) override {
    awaits_queueing_ = false;
    Queued work{&call_.route, word('c'), stream_, row_.effect};
    std::copy(operands().begin(), operands().end(), work.operands.begin());
    return nccl::queue(thread, call_, work, kTerms);
  }

  std::string text(const Operand& operand) const override {
    const bool written = operand.number == 1;
    const bool for_each = share_of(written ? row_.receive : row_.send) == Share::each_rank;
    return fmt::format("The {} buffer has {} of {}{}, and is {}.", written ? "receive" : "send",
                       count_text(word('n'), "element"), size_text(element_),
                       for_each ? " for each of " + count_text(ranks_, "rank") : "",
                       written ? "written" : "read");
  }

  const Collective& row_;
  Size element_ = 0;
  int ranks_ = 1;
  int rank_ = 0;
  bool awaits_queueing_ = false;  // still so after a refusal
};

}  // namespace

std::string status_text(Status status) {
  return "status " + std::to_string(status) + (status == kInvalidArgument ? " (ncclInvalidArgument)" : "");
}

Status guard_collective(const libraries::Invocation& invocation) {
  return CollectiveCall(invocation).run_or_fail_group();
}

#define COLLECTIVE(symbol, row) MEMGUARD_GATE(g_nccl, g_rccl, symbol, row, 0)
MEMGUARD_COLLECTIVES(COLLECTIVE);
COLLECTIVE(ncclAllToAll, kAllToAll);  // as RCCL spells it
COLLECTIVE(ncclPutSignal, kPutSignal);
COLLECTIVE(ncclSignal, kSignal);
COLLECTIVE(ncclWaitSignal, kWaitSignal);
COLLECTIVE(ncclGroupStart, kGroupStart);
COLLECTIVE(ncclGroupEnd, kGroupEnd);
COLLECTIVE(ncclGroupSimulateEnd, kGroupSimulateEnd);

}  // namespace memguard::nccl
