// A stand-in for libnccl over the simulated driver. A rank delivers only its own part, by a copy that
// memguard does not see, so one rank gets NCCL's results. As in NCCL, a group's work is queued at its end,
// and a communicator's operations follow each other whatever their streams. An invalid call fails its group.
// A window is a plain pointer, and a rank can signal only one other.
#include <cuda.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "tests/frontends/nccl/api.h"
#include "tests/support/unwrapped.h"

struct ncclComm {
  int rank;
  int ranks;
  CUevent last = nullptr;
  const void* sent = nullptr;  // to itself
  CUdeviceptr signals = 0;     // a word for each rank, which all ranks share
  unsigned signalled = 0;
  unsigned awaited = 0;
};

namespace {

constexpr int kInvalidArgument = 4;
constexpr unsigned kTypes = 12;

struct Work {
  Communicator communicator;
  CUstream stream;
  const void* from;
  void* to;
  size_t bytes;
  CUstreamBatchMemOpParams signal{};
};

thread_local int group_depth = 0;
thread_local int group_error = 0;
thread_local std::vector<Work> group;

size_t bytes_of(size_t count, int type) { return count * (type == kNcclFloats ? sizeof(float) : 1); }

void launch_group() {
  static auto* const copy = memguard::test::unwrapped<decltype(cuMemcpyAsync)>("cuMemcpyAsync");
  static auto* const on_words =
      memguard::test::unwrapped<decltype(cuStreamBatchMemOp)>("cuStreamBatchMemOp_v2");
  for (const Work& work : std::exchange(group, {})) {
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    cuStreamIsCapturing(work.stream, &capture);
    const bool runs_now = capture == CU_STREAM_CAPTURE_STATUS_NONE;
    if (runs_now) cuStreamWaitEvent(work.stream, work.communicator->last, 0);
    if (work.from != work.to && work.from != nullptr && work.to != nullptr)
      copy(reinterpret_cast<CUdeviceptr>(work.to), reinterpret_cast<CUdeviceptr>(work.from), work.bytes,
           work.stream);
    if (CUstreamBatchMemOpParams signal = work.signal; signal.waitValue.address != 0)
      on_words(work.stream, 1, &signal, 0);
    if (runs_now) cuEventRecord(work.communicator->last, work.stream);
  }
}

// From part `from_part` of one buffer to part `to_part` of the other.
int deliver(Communicator communicator, CUstream stream, const void* from, int from_part, void* to,
            int to_part, size_t count, int type) {
  if (communicator == nullptr || static_cast<unsigned>(type) >= kTypes) {
    if (group_depth > 0) group_error = kInvalidArgument;
    return kInvalidArgument;
  }
  const size_t bytes = bytes_of(count, type);
  group.push_back({communicator, stream,
                   from != nullptr ? static_cast<const char*>(from) + from_part * bytes : nullptr,
                   to != nullptr ? static_cast<char*>(to) + to_part * bytes : nullptr, bytes});
  if (group_depth == 0) launch_group();
  return 0;
}

// Writes and waits have one layout.
int on_signal(Communicator c, CUstream stream, CUstreamBatchMemOpType operation, int rank, unsigned value) {
  Work& work = group.emplace_back(Work{c, stream});
  work.signal.waitValue = {operation, c->signals + rank * sizeof value, {value}};
  if (group_depth == 0) launch_group();
  return 0;
}

}  // namespace

int ncclGetVersion(int* version) {
  *version = 22900;
  return 0;
}

int ncclCommInitAll(Communicator* made, int count, const int*) {
  void* signals = nullptr;
  cuMemAllocHost(&signals, count * sizeof(unsigned));
  std::fill_n(static_cast<unsigned*>(signals), count, 0);
  for (int rank = 0; rank < count; ++rank) {
    made[rank] =
        new ncclComm{.rank = rank, .ranks = count, .signals = reinterpret_cast<CUdeviceptr>(signals)};
    cuEventCreate(&made[rank]->last, CU_EVENT_DISABLE_TIMING);
  }
  return 0;
}

int ncclCommCount(Communicator communicator, int* count) {
  *count = communicator->ranks;
  return 0;
}

int ncclCommUserRank(Communicator communicator, int* rank) {
  *rank = communicator->rank;
  return 0;
}

int ncclGroupStart() {
  ++group_depth;
  return 0;
}

int ncclGroupEnd() {
  if (--group_depth > 0) return 0;
  if (group_error != 0) group.clear();
  launch_group();
  return std::exchange(group_error, 0);
}

int ncclAllReduce(const void* from, void* to, size_t count, int type, int, Communicator c,
                  NcclStream stream) {
  return deliver(c, stream, from, 0, to, 0, count, type);
}
int ncclReduce(const void* from, void* to, size_t count, int type, int, int root, Communicator c,
               NcclStream stream) {
  return deliver(c, stream, from, 0, root == c->rank ? to : nullptr, 0, count, type);
}
int ncclReduceScatter(const void* from, void* to, size_t count, int type, int, Communicator c,
                      NcclStream stream) {
  return deliver(c, stream, from, c->rank, to, 0, count, type);
}
int ncclBroadcast(const void* from, void* to, size_t count, int type, int root, Communicator c,
                  NcclStream stream) {
  return deliver(c, stream, root == c->rank ? from : nullptr, 0, to, 0, count, type);
}
int ncclBcast(void* buffer, size_t count, int type, int root, Communicator c, NcclStream stream) {
  return ncclBroadcast(buffer, buffer, count, type, root, c, stream);
}
int ncclAllGather(const void* from, void* to, size_t count, int type, Communicator c, NcclStream stream) {
  return deliver(c, stream, from, 0, to, c->rank, count, type);
}
int ncclAlltoAll(const void* from, void* to, size_t count, int type, Communicator c, NcclStream stream) {
  return deliver(c, stream, from, c->rank, to, c->rank, count, type);
}
int ncclGather(const void* from, void* to, size_t count, int type, int root, Communicator c,
               NcclStream stream) {
  return deliver(c, stream, from, 0, root == c->rank ? to : nullptr, c->rank, count, type);
}
int ncclScatter(const void* from, void* to, size_t count, int type, int root, Communicator c,
                NcclStream stream) {
  return deliver(c, stream, root == c->rank ? from : nullptr, c->rank, to, 0, count, type);
}
int ncclSend(const void* from, size_t count, int type, int peer, Communicator c, NcclStream stream) {
  const auto waiting = std::ranges::find_if(
      group, [&](const Work& work) { return work.communicator == c && work.from == nullptr; });
  if (peer == c->rank) (waiting != group.end() ? waiting->from : c->sent) = from;
  return deliver(c, stream, from, 0, nullptr, 0, count, type);
}
int ncclRecv(void* to, size_t count, int type, int peer, Communicator c, NcclStream stream) {
  return deliver(c, stream, peer == c->rank ? std::exchange(c->sent, nullptr) : nullptr, 0, to, 0, count,
                 type);
}
int ncclSignal(int peer, int, int, unsigned, Communicator c, NcclStream stream) {
  return on_signal(c, stream, CU_STREAM_MEM_OP_WRITE_VALUE_32, peer, ++c->signalled);
}
int ncclPutSignal(const void* from, size_t count, int type, int peer, void* window, size_t offset, int, int,
                  unsigned, Communicator c, NcclStream stream) {
  const int status = deliver(c, stream, from, 0, static_cast<char*>(window) + offset, 0, count, type);
  return status != 0 ? status : on_signal(c, stream, CU_STREAM_MEM_OP_WRITE_VALUE_32, peer, ++c->signalled);
}
int ncclWaitSignal(int, NcclSignals* awaited, Communicator c, NcclStream stream) {
  return on_signal(c, stream, CU_STREAM_MEM_OP_WAIT_VALUE_32, c->rank, c->awaited += awaited->count);
}
