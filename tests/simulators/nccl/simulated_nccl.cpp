// A stand-in for libnccl over the simulated driver. A rank delivers only its own part, by a copy that
// memguard does not see, so one rank gets NCCL's results. As in NCCL, a group's work is queued at its end,
// and a communicator's operations follow each other whatever their streams. An invalid call fails its group.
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
};

thread_local int group_depth = 0;
thread_local int group_error = 0;
thread_local std::vector<Work> group;

size_t bytes_of(size_t count, int type) { return count * (type == kNcclFloats ? sizeof(float) : 1); }

void launch_group() {
  static auto* const copy = memguard::test::unwrapped<decltype(cuMemcpyAsync)>("cuMemcpyAsync");
  for (const Work& work : std::exchange(group, {})) {
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    cuStreamIsCapturing(work.stream, &capture);
    const bool runs_now = capture == CU_STREAM_CAPTURE_STATUS_NONE;
    if (runs_now) cuStreamWaitEvent(work.stream, work.communicator->last, 0);
    if (work.from != work.to && work.from != nullptr && work.to != nullptr)
      copy(reinterpret_cast<CUdeviceptr>(work.to), reinterpret_cast<CUdeviceptr>(work.from), work.bytes,
           work.stream);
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

}  // namespace

int ncclCommInitAll(Communicator* made, int count, const int*) {
  for (int rank = 0; rank < count; ++rank) {
    made[rank] = new ncclComm{rank, count};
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
