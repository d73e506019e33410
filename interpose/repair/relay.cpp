#include "interpose/repair/relay.h"

namespace memguard {
namespace {

template <class Work>
Status in_context(Actions& actions, const RelayLane& lane, Work work) {
  const InContext current(actions, lane.context);
  return current.status() != 0 ? current.status() : work();
}

// The side whose device does the work.
Side side_of(const Step& step) {
  return step.transfer.destination.claim == Claim::scratch ? Side::source : Side::destination;
}

Status run_lanes(Actions& actions, const Plan& plan, const ScratchBlock& block,
                 const BothSides<RelayLane*>& lanes) {
  for (auto step = plan.steps.begin(); step != plan.steps.end();) {
    const Side side = side_of(*step);
    const unsigned chunk = step->chunk;
    const RelayLane& lane = *lanes[side];
    const Status status = in_context(actions, lane, [&] {
      // An upload waits until its half is full, and a download until it is empty again.
      Status result = side == Side::destination || chunk >= 2
                          ? actions.wait(lane.stream, lanes[other(side)]->events[chunk % 2])
                          : 0;
      for (; result == 0 && step != plan.steps.end() && side_of(*step) == side; ++step)
        result = actions.issue(placed(*step, &block, lane.stream));
      return result != 0 ? result : actions.record(lane.events[chunk % 2], lane.stream);
    });
    if (status != 0) return status;
  }
  return 0;
}

}  // namespace

Transfer placed(const Step& step, const ScratchBlock* block, const Stream& stream) {
  Transfer transfer = step.transfer;
  transfer.stream = stream;
  for (const Side side : kSides) {
    if (transfer[side].claim != Claim::scratch) continue;
    transfer[side].base += block->address;
    transfer[side].claim = block->staging == Staging::through_host ? Claim::host : Claim::device;
  }
  return transfer;
}

Status relay(Actions& actions, const Plan& plan, const ScratchBlock& block,
             const BothSides<RelayLane*>& lanes, const Stream& stream) {
  const Stream queue{stream.handle, false, stream.per_thread};
  Status status = actions.record(block.fork, queue);
  if (status != 0) return status;
  for (const Side side : kSides) {
    const RelayLane& lane = *lanes[side];
    const Status forked = in_context(actions, lane, [&] {
      // A blocking copy between devices also follows what both devices' default streams hold.
      const Status drained = stream.blocking ? actions.synchronize(queue) : 0;
      const Status waiting = actions.wait(lane.stream, block.fork);
      return drained != 0 ? drained : waiting;
    });
    if (status == 0) status = forked;
  }
  if (status == 0) status = run_lanes(actions, plan, block, lanes);

  // Even after an error, so that a capture is not left with loose ends, and the block is not reused too
  // early.
  for (const Side side : kSides) {
    const RelayLane& lane = *lanes[side];
    Status joined = in_context(actions, lane, [&] { return actions.record(lane.events[0], lane.stream); });
    if (joined == 0) joined = actions.wait(queue, lane.events[0]);
    if (status == 0) status = joined;
  }
  return status;
}

}  // namespace memguard
