// NCCL calls, faulty and correct. The loader chooses between the real library and the stand-in. A GPU runs
// one rank.
#include <dlfcn.h>
#include <unistd.h>

#include <string>

#include "tests/frontends/nccl/api.h"
#include "tests/support/cuda_scene.h"
#include "tests/support/stream_scene.h"

using namespace memguard::test;

namespace {

constexpr std::size_t kCount = 100;
constexpr std::size_t kBytes = kCount * sizeof(float);

int all_reduce(Address from, Address to, Communicator communicator, CUstream stream,
               std::size_t count = kCount) {
  return ncclAllReduce(pointer(from), pointer(to), count, kNcclFloats, kNcclSum, communicator, stream);
}

// Making a communicator is slow, so all cases share one. Its first calls may wait for the device.
class Rank : public Scene {
 public:
  Rank() {
    static Communicator shared = nullptr;
    OK(cuStreamCreate(&other, CU_STREAM_NON_BLOCKING));
    if (shared == nullptr) {
      OK(ncclCommInitAll(&shared, 1, nullptr));
      const Address words = allocate_device(2 * kBytes);
      OK(all_reduce(words, words + kBytes, shared, stream));
      OK(ncclGroupStart());
      OK(ncclSend(pointer(words), kBytes, kNcclBytes, 0, shared, stream));
      OK(ncclRecv(pointer(words + kBytes), kBytes, kNcclBytes, 0, shared, stream));
      OK(ncclGroupEnd());
      OK(cuCtxSynchronize());
    }
    communicator = shared;
  }

  int reduce(Address from, Address to, CUstream on, std::size_t count = kCount) {
    model.copy(on_device(to), on_device(from), {count * sizeof(float)});
    return all_reduce(from, to, communicator, on, count);
  }
  int copy(Address from, Address to, CUstream on) {
    model.copy(on_device(to), on_device(from), {kBytes});
    return cuMemcpyDtoDAsync(to, from, kBytes, on);
  }
  void order(CUstream first, CUstream then) {
    CUevent event = nullptr;
    OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    OK(cuEventRecord(event, first));
    OK(cuStreamWaitEvent(then, event, 0));
  }
  // In a race the other stream goes first, as nothing holds it back.
  void finish(int status, bool racy = false) {
    if (racy) OK(cuStreamSynchronize(other));
    release_holds();
    OK(cuCtxSynchronize());
    conclude(static_cast<CUresult>(status));
  }

  Communicator communicator;
  CUstream other = nullptr;
};

// Calls each function on buffers that fit exactly, and then with each one element short, and notes the
// statuses. A buffer that this rank does not use is null.
void try_each_call(Rank& rank, Communicator c, std::size_t ranks, bool is_root) {
  CUstream s = rank.stream;
  const auto attempt = [&](const char* name, std::size_t sent, std::size_t received, auto call) {
    const Address from = sent != 0 ? rank.device(sent * kBytes) : 0;
    const Address to = received != 0 ? rank.device(received * kBytes) : 0;
    std::string statuses = 's' + std::to_string(call(pointer(from), pointer(to)));
    if (sent != 0) statuses += std::to_string(call(pointer(from + 4), pointer(to)));
    if (received != 0) statuses += std::to_string(call(pointer(from), pointer(to + 4)));
    note(name, statuses.c_str());
  };
  const std::size_t root = is_root ? 1 : 0;
  constexpr int f = kNcclFloats;
  attempt("all_reduce", 1, 1,
          [&](void* a, void* b) { return ncclAllReduce(a, b, kCount, f, kNcclSum, c, s); });
  attempt("reduce", 1, root,
          [&](void* a, void* b) { return ncclReduce(a, b, kCount, f, kNcclSum, 0, c, s); });
  attempt("reduce_scatter", ranks, 1,
          [&](void* a, void* b) { return ncclReduceScatter(a, b, kCount, f, kNcclSum, c, s); });
  attempt("broadcast", root, 1, [&](void* a, void* b) { return ncclBroadcast(a, b, kCount, f, 0, c, s); });
  attempt("bcast", 0, 1, [&](void*, void* b) { return ncclBcast(b, kCount, f, 0, c, s); });
  attempt("all_gather", 1, ranks, [&](void* a, void* b) { return ncclAllGather(a, b, kCount, f, c, s); });
  attempt("all_to_all", ranks, ranks, [&](void* a, void* b) { return ncclAlltoAll(a, b, kCount, f, c, s); });
  attempt("gather", 1, root * ranks, [&](void* a, void* b) { return ncclGather(a, b, kCount, f, 0, c, s); });
  attempt("scatter", root * ranks, 1,
          [&](void* a, void* b) { return ncclScatter(a, b, kCount, f, 0, c, s); });
}

// Two ranks of one process share a buffer, and only a signal orders their streams.
void hand_over(bool signals, bool puts, bool grouped) {
  Rank rank;
  Communicator pair[2];
  OK(ncclCommInitAll(pair, 2, nullptr));
  const Address first = rank.device(kBytes), shared = rank.device(kBytes), out = rank.device(kBytes);
  const auto call = [&](auto function) {
    if (!signals) return;
    if (grouped) OK(ncclGroupStart());
    OK(function());
    if (grouped) OK(ncclGroupEnd());
  };
  NcclSignals one{.count = 1, .peer = 0};
  hold(rank.stream);
  OK(rank.copy(first, shared, rank.stream));
  call([&] {
    return puts ? ncclPutSignal(pointer(first), 0, kNcclBytes, 1, pointer(out), 0, 0, 0, 0, pair[0],
                                rank.stream)
                : ncclSignal(1, 0, 0, 0, pair[0], rank.stream);
  });
  call([&] { return ncclWaitSignal(1, &one, pair[1], rank.other); });
  rank.finish(rank.copy(shared, out, rank.other), !signals);
}

}  // namespace

CASE_AND_TWIN(count_in_bytes) {
  Rank rank;
  const Address from = rank.device(4 * kBytes);
  rank.finish(rank.reduce(from, rank.device(kBytes), rank.stream, faulty ? kBytes : kCount));
}

CASE_AND_TWIN(freed_gradient) {
  Rank rank;
  const Address from = rank.device(kBytes);
  const Address to = rank.device(kBytes);
  if (faulty) rank.free_early(from);
  rank.finish(rank.reduce(from, to, rank.stream));
}

CASE_AND_TWIN(receive_in_a_group) {
  Rank rank;
  const Address from = rank.device(kBytes);
  const Address to = rank.device(faulty ? kBytes - 1 : kBytes);
  rank.model.copy(on_device(to), on_device(from), {kBytes});
  OK(ncclGroupStart());
  const int status = ncclRecv(pointer(to), kBytes, kNcclBytes, 0, rank.communicator, rank.stream);
  if (status == 0) OK(ncclSend(pointer(from), kBytes, kNcclBytes, 0, rank.communicator, rank.stream));
  CHECK_EQ(ncclGroupEnd(), status);
  rank.finish(status);
}

// Many programs look only at the end's result. The next group is not affected.
CASE_AND_TWIN(one_of_a_group) {
  Rank rank;
  const Address from = rank.device(kBytes);
  OK(ncclGroupStart());
  OK(rank.reduce(from, rank.device(kBytes), rank.stream));
  OK(ncclGroupStart());
  rank.reduce(from, rank.device(faulty ? kBytes - 4 : kBytes), rank.stream);
  OK(ncclGroupEnd());
  OK(rank.reduce(from, rank.device(kBytes), rank.stream));
  rank.finish(ncclGroupEnd());
  OK(ncclGroupStart());
  OK(all_reduce(from, from, rank.communicator, rank.stream));
  OK(ncclGroupEnd());
}

CASE(group_with_an_invalid_type) {
  Rank rank;
  const Address first = rank.device(kBytes), from = rank.device(kBytes);
  hold(rank.other);
  OK(cuMemcpyDtoDAsync(allocate_device(kBytes), from, kBytes, rank.other));
  OK(ncclGroupStart());
  OK(rank.reduce(first, from, rank.stream));  // it would race, if it ran
  const int status = ncclBcast(pointer(first), kCount, 99, 0, rank.communicator, rank.stream);
  CHECK_EQ(ncclGroupEnd(), status);
  rank.finish(status);
}

CASE_AND_TWIN(put_overrun) {
  Rank rank;
  Communicator pair[2];
  OK(ncclCommInitAll(pair, 2, nullptr));
  const Address from = rank.device(faulty ? kBytes - 4 : kBytes), window = rank.device(kBytes);
  rank.model.copy(on_device(window), on_device(from), {kBytes});
  rank.finish(ncclPutSignal(pointer(from), kCount, kNcclFloats, 1, pointer(window), 0, 0, 0, 0, pair[0],
                            rank.stream));
}

CASE_AND_TWIN(missing_signal) { hand_over(/*signals=*/!faulty, /*puts=*/false, /*grouped=*/false); }
CASE(put_awaited) { hand_over(true, true, false); }
CASE(signals_in_groups) { hand_over(true, false, true); }

CASE(found_by_dlsym) {
  Rank rank;
  const auto function =
      reinterpret_cast<decltype(&ncclAllGather)>(dlsym(dlopen("libnccl.so.2", RTLD_LAZY), "ncclAllGather"));
  const Address from = rank.device(kBytes);
  rank.finish(function(pointer(from), pointer(rank.device(kBytes - 4)), kCount, kNcclFloats,
                       rank.communicator, rank.stream));
}

CASE_AND_TWIN(captured_overrun) {
  Rank rank;
  const Address from = rank.device(kBytes);
  const Address to = rank.device(faulty ? kBytes - 4 : kBytes);
  begin_capture(rank.stream);
  const int status = rank.reduce(from, to, rank.stream);
  OK(run_capture(rank.stream));
  rank.finish(status);
}

CASE_AND_TWIN(result_read_too_early) {
  Rank rank;
  const Address from = rank.device(kBytes), to = rank.device(kBytes), out = rank.device(kBytes);
  hold(rank.stream);
  OK(rank.reduce(from, to, rank.stream));
  if (!faulty) rank.order(rank.stream, rank.other);
  rank.finish(rank.copy(to, out, rank.other), faulty);
}

CASE_AND_TWIN(input_not_yet_written) {
  Rank rank;
  const Address first = rank.device(kBytes), from = rank.device(kBytes), to = rank.device(kBytes);
  hold(rank.stream);
  OK(rank.copy(first, from, rank.stream));
  if (!faulty) rank.order(rank.stream, rank.other);
  rank.finish(rank.reduce(from, to, rank.other), faulty);
}

// A group's work is queued at its end, so a wait before that is in time.
CASE_AND_TWIN(group_before_its_input) {
  Rank rank;
  const Address first = rank.device(kBytes), from = rank.device(kBytes), to = rank.device(kBytes);
  hold(rank.stream);
  OK(rank.copy(first, from, rank.stream));
  OK(ncclGroupStart());
  OK(ncclSend(pointer(from), kBytes, kNcclBytes, 0, rank.communicator, rank.other));
  OK(ncclRecv(pointer(to), kBytes, kNcclBytes, 0, rank.communicator, rank.other));
  rank.model.copy(on_device(to), on_device(from), {kBytes});
  if (!faulty) rank.order(rank.stream, rank.other);
  rank.finish(ncclGroupEnd(), faulty);
}

// An event that is recorded inside the group comes before its work.
CASE_AND_TWIN(event_inside_the_group) {
  Rank rank;
  const Address from = rank.device(kBytes), to = rank.device(kBytes), out = rank.device(kBytes);
  OK(ncclGroupStart());
  OK(ncclSend(pointer(from), kBytes, kNcclBytes, 0, rank.communicator, rank.stream));
  OK(ncclRecv(pointer(to), kBytes, kNcclBytes, 0, rank.communicator, rank.stream));
  rank.model.copy(on_device(to), on_device(from), {kBytes});
  rank.order(rank.stream, rank.other);
  hold(rank.stream);
  OK(ncclGroupEnd());
  if (!faulty) rank.order(rank.stream, rank.other);
  rank.finish(rank.copy(to, out, rank.other), faulty);
}

// NCCL itself puts the second after the first. One rank's all-reduce is only a copy, so this uses the
// stand-in.
CASE(one_communicator_on_two_streams) {
  Rank rank;
  const Address from = rank.device(kBytes), middle = rank.device(kBytes), to = rank.device(kBytes);
  hold(rank.stream);
  OK(rank.reduce(from, middle, rank.stream));
  rank.finish(rank.reduce(middle, to, rank.other));
}

CASE(root_reads_what_it_broadcasts) {
  Rank rank;
  const Address weights = rank.device(kBytes), out = rank.device(kBytes);
  hold(rank.stream);
  OK(ncclBcast(pointer(weights), kCount, kNcclFloats, 0, rank.communicator, rank.stream));
  rank.finish(rank.copy(weights, out, rank.other));
}

CASE(every_call_of_one_rank) {
  Rank rank;
  try_each_call(rank, rank.communicator, 1, true);
}

CASE(every_call_of_a_root) {
  Rank rank;
  Communicator all[3];
  OK(ncclCommInitAll(all, 3, nullptr));
  try_each_call(rank, all[0], 3, true);
}

CASE(every_call_of_another_rank) {
  Rank rank;
  Communicator all[3];
  OK(ncclCommInitAll(all, 3, nullptr));
  try_each_call(rank, all[2], 3, false);
}
