#include "tests/engine/random/stream_order.h"

#include <algorithm>

#include "tests/support/kernels.h"

namespace memguard::test {
namespace {

using Kind = Lane::Kind;

constexpr std::size_t kFlags = 256;

void join(Clock& clock, const Clock& other) {
  for (std::size_t i = 0; i < clock.size(); ++i) clock[i] = std::max(clock[i], other[i]);
}

bool joins_legacy_of(const Lane& lane, const Lane& other) {
  return lane.kind != Kind::kNonBlocking && lane.context == other.context;
}

template <typename Handle>
CUresult poll(CUresult (*query)(Handle), Handle handle) {
  CUresult result = CUDA_ERROR_NOT_READY;
  while (result == CUDA_ERROR_NOT_READY) result = query(handle);
  return result;
}

// An event after a lane's work. It is destroyed as soon as it has been used, whether or not it has happened.
template <typename Function>
void with_event(const Lane& lane, Function use) {
  CUevent event = nullptr;
  OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
  OK(cuEventRecord(event, lane.stream));
  OK(use(event));
  OK(cuEventDestroy(event));
}

}  // namespace

Contexts::Contexts(std::size_t count) : list{use_device(0)} {
  while (list.size() < count) list.push_back(create_context());
  for (CUcontext context : list) {
    OK(cuCtxSetCurrent(context));
    kernels.emplace(context,
                    Kernels{load_function(kTwoPointers), load_function(kSmallStruct),
                            load_function(kLargeStruct), load_function(kStore), load_function(kAwaitFlag)});
  }
}

StreamOrder::StreamOrder(const Contexts& contexts, Ordering ordering, std::uint64_t seed)
    : contexts_(contexts), ordering_(ordering), dice_(seed) {
  for (CUcontext context : contexts.list) {
    OK(cuCtxSetCurrent(context));
    const Address scratch = allocate_device(1);
    const Address flags = allocate_device(4 * kFlags);
    write_device(flags, Bytes(4 * kFlags).data(), 4 * kFlags);
    const auto add = [&](CUstream stream, Kind kind) {
      lanes.push_back({stream, context, kind, scratch, flags, lanes.size()});
    };
    add(CU_STREAM_LEGACY, Kind::kLegacy);
    add(CU_STREAM_PER_THREAD, Kind::kBlocking);
    add(new_stream(CU_STREAM_DEFAULT), Kind::kBlocking);
    add(new_stream(CU_STREAM_NON_BLOCKING), Kind::kNonBlocking);
    add(new_stream(CU_STREAM_NON_BLOCKING), Kind::kNonBlocking);
  }
  host_.clock.resize(lanes.size());
  for (Lane& lane : lanes) lane.clock = host_.clock;
}

StreamOrder::~StreamOrder() {
  for (const Lane& lane : lanes) {
    if (lane.kind == Kind::kLegacy) {
      cuMemFree(lane.scratch);
      cuMemFree(lane.flags);
    } else if (lane.stream != CU_STREAM_PER_THREAD) {
      cuStreamDestroy(lane.stream);
    }
  }
}

Clock StreamOrder::at_next_operation(const Lane& lane) const {
  Clock clock = host_.clock;
  for (const Lane& other : lanes) {
    const bool implicit = (lane.kind == Kind::kLegacy && joins_legacy_of(other, lane)) ||
                          (other.kind == Kind::kLegacy && joins_legacy_of(lane, other));
    if (implicit || &other == &lane) join(clock, other.clock);
  }
  return clock;
}

void StreamOrder::issue(Lane& lane) {
  lane.clock = at_next_operation(lane);
  ++lane.clock[lane.index];
}

// A kernel on one lane sets a flag, and one on the other waits for it.
bool StreamOrder::signal(Lane& earlier, Lane& later) {
  if (later.context != earlier.context || flags_used_ == kFlags) return false;
  const Kernels& kernels = contexts_.kernels.at(earlier.context);
  const CUdeviceptr flag = earlier.flags + 4 * flags_used_++;
  OK(launch_with(kernels.store, earlier.stream, flag, 1U));
  const Clock ahead_of_the_signal = at_next_operation(earlier);
  issue(earlier);
  OK(launch_with(kernels.await_flag, later.stream, flag));
  issue(later);
  join(later.clock, ahead_of_the_signal);
  return true;
}

bool StreamOrder::try_to_order(Way way, const Lane& earlier, Lane& later) {
  OK(cuCtxSetCurrent(earlier.context));
  Lane& legacy = *std::find_if(lanes.begin(), lanes.end(),
                               [&](const Lane& lane) { return lane.context == earlier.context; });
  char byte = 0;
  switch (way) {
    case Way::kEvent:
      if (&later == &host_) return false;
      with_event(earlier, [&](CUevent event) {
        OK(cuCtxSetCurrent(later.context));
        return cuStreamWaitEvent(later.stream, event, 0);
      });
      join(later.clock, earlier.clock);
      return true;
    case Way::kLegacy:
      if (!joins_legacy_of(earlier, later) || !joins_legacy_of(later, earlier)) return false;
      OK(cuMemsetD8Async(legacy.scratch, 0, 1, CU_STREAM_LEGACY));
      issue(legacy);
      return true;
    case Way::kFlag:
      return signal(lanes[earlier.index], later);
    case Way::kStreamSync:
      OK(cuStreamSynchronize(earlier.stream));
      break;
    case Way::kEventSync:
      with_event(earlier, cuEventSynchronize);
      break;
    case Way::kContextSync:
      if (ordering_ == Ordering::kWithoutContext) return false;
      OK(cuCtxSynchronize());
      for (const Lane& lane : lanes) {
        if (lane.context == earlier.context) finished(lane);
      }
      break;
    case Way::kStreamQuery:
      OK(poll(cuStreamQuery, earlier.stream));
      break;
    case Way::kEventQuery:
      with_event(earlier, [](CUevent event) { return poll(cuEventQuery, event); });
      break;
    case Way::kBlockingCall:
      if (earlier.kind == Kind::kNonBlocking) return false;
      OK(cuMemcpyDtoH(&byte, legacy.scratch, 1));
      issue(legacy);
      finished(legacy);
      break;
  }
  finished(earlier);
  return true;
}

void StreamOrder::order_conflicts(Lane& later, const Uses& uses) {
  for (auto past = history_.rbegin(); past != history_.rend(); ++past) {
    const auto conflicts = [&](const Use& use) {
      return use.buffer == past->use.buffer && (use.writes || past->use.writes) &&
             (use.bytes & past->use.bytes).any();
    };
    if (std::none_of(uses.begin(), uses.end(), conflicts) ||
        at_next_operation(later)[past->lane->index] >= past->count)
      continue;
    ++unordered;
    while (ordering_ != Ordering::kNone) {
      // Half of the tries are of the ways that leave the streams behind the CPU.
      const std::size_t way = dice_.between(0, dice_.one_in(2) ? 2 : kWayNames.size() - 1);
      if (!try_to_order(static_cast<Way>(way), *past->lane, later)) continue;
      ++ways_used[way];
      break;
    }
  }
}

void StreamOrder::before(Lane& lane, const Uses& uses) {
  order_conflicts(lane, uses);
  issue(lane);
  for (const Use& use : uses) history_.push_back({use, &lane, lane.clock[lane.index]});
  OK(cuCtxSetCurrent(lane.context));
}

void StreamOrder::before_cpu(const Uses& uses) { order_conflicts(host_, uses); }

void StreamOrder::finished(const Lane& lane) { join(host_.clock, lane.clock); }

void StreamOrder::forget(Address buffer) {
  std::erase_if(history_, [&](const Past& past) { return past.use.buffer == buffer; });
}

void StreamOrder::finish_all() {
  for (const Lane& lane : lanes) {
    OK(cuCtxSetCurrent(lane.context));
    OK(cuStreamSynchronize(lane.stream));
    finished(lane);
  }
}

}  // namespace memguard::test
