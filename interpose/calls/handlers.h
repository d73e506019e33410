// Handlers for entry points that every vendor has.
#pragma once

#include "interpose/calls/copy_calls.h"
#include "interpose/calls/faults.h"

namespace memguard {

constexpr bool no_doubts(ThreadState&, const Transfer&) { return false; }

// The handler for a call that `kTranslate`, a function of the call's arguments, turns into a Transfer.
// With `kWatchPeers`, no copy between two devices is forwarded unjudged.
// Nor is one that `kDoubts`, a function of the thread and the Transfer, holds against the fast path.
template <auto kTranslate, bool kWatchPeers = false, auto kDoubts = no_doubts>
struct Copy;

template <class... Args, Transfer (*kTranslate)(Args...), bool kWatchPeers, auto kDoubts>
struct Copy<kTranslate, kWatchPeers, kDoubts> {
  [[gnu::flatten]] static Status handler(const Route& call, Args... args) {
    const Scope scope;
    if (!scope) return call(args...);
    ThreadState& thread = scope.thread();
    // This Transfer never leaves the function, so the compiler keeps only the fields that the fast path
    // reads.
    const Transfer transfer = kTranslate(args...);
    (transfer.is_fill() ? thread.fills : thread.copies).add();
    const Clearance clearance =
        clear_quickly(*thread.table, thread.ranges, transfer, kWatchPeers || thread.stages_peers);
    const bool doubtful = !clearance.clear || thread.tracing || kDoubts(thread, transfer);
    const Bytes bytes = doubtful                ? Bytes::doubtful
                        : clearance.first_write ? Bytes::first_write
                                                : Bytes::clear;
    if (!thread.follows_work) return forward(thread, call, bytes, args...);
    UsualCommand::Place place;
    if (!doubtful && is_usual(transfer, clearance.flags)) {
      place = append_copy(thread, call, transfer.stream.handle, transfer.stream.blocking,
                          transfer.destination.base,
                          flag::device(clearance.flags.source) != kNoDevice ? transfer.source.base : 0,
                          transfer.extent.width);
    }
    if (place.stream == nullptr) return in_order(thread, call, bytes, args...);
    const UsualCommand command(place);
    const Status status = command.close(forward(thread, call, bytes, args...));
    if (status == 0 && transfer.stream.blocking)
      thread.met.ordering->schedule.pass(*place.stream, place.tick, place.tick - 1);
    return status;
  }

 private:
  enum class Bytes : uint8_t { clear, first_write, doubtful };

  // It writes device memory, and waits at most for its stream's earlier work.
  [[gnu::always_inline]] static bool is_usual(const Transfer& transfer, const BothSides<uint32_t>& flags) {
    const bool staged =
        !transfer.is_fill() && transfer.source.claim == Claim::host && (flags.source & flag::kLive) == 0;
    const bool on_device = transfer.is_fill() || flag::device(flags.source) != kNoDevice;
    return transfer.extent.linear() && transfer.source.offset == Offset{} &&
           transfer.destination.offset == Offset{} && flag::device(flags.destination) != kNoDevice &&
           (transfer.stream.blocking ? staged
                                     : on_device || (staged && transfer.extent.width <= kStagedUpload));
  }

  [[gnu::always_inline]] static Status forward(ThreadState& thread, const Route& call, Bytes bytes,
                                               Args... args) {
    if (bytes == Bytes::doubtful) [[unlikely]] {
      return judged(thread, call, std::nullopt, args...);
    }
    const Status status = call(args...);
    if (status != 0) [[unlikely]] {
      return judged(thread, call, status, args...);
    }
    if (bytes == Bytes::first_write)
      thread.table->mark_written(Range::of(kTranslate(args...).destination.base, 1));
    return 0;
  }
  [[gnu::noinline]] static Status in_order(ThreadState& thread, const Route& call, Bytes bytes,
                                           Args... args) {
    Transfer transfer = kTranslate(args...);
    transfer.stream.per_thread = call.per_thread;
    return submit_transfer(thread, call, transfer, [&] { return forward(thread, call, bytes, args...); });
  }
  [[gnu::noinline]] static Status judged(ThreadState& thread, const Route& call,
                                         std::optional<Status> answered, Args... args) {
    return guard_transfer(thread, call, kTranslate(args...), answered, [&] { return call(args...); });
  }
};

// A translator for the asynchronous form of a call: the same arguments, and then a stream.
template <auto kTranslate, class StreamType>
struct OnStream;

template <class... Args, Transfer (*kTranslate)(Args...), class StreamType>
struct OnStream<kTranslate, StreamType> {
  static Transfer translate(Args... args, StreamType stream) {
    Transfer transfer = kTranslate(args...);
    transfer.stream = {address_of(stream), false};
    return transfer;
  }
};

[[gnu::noinline]] inline void notice_failure(const Route& call, Status status) {
  if (Runtime::current() == nullptr) return;
  if (const Scope scope; scope) notice_fault({scope.thread(), call.name}, *call.library, status);
}

// Handlers for calls whose arguments memguard does not read, typed by the vendor's declaration.
template <class Signature>
struct Opaque;

template <class Result, class... Args>
struct Opaque<Result(Args...)> {
  // Waits for the GPU, or asks about it, and so may be the first to learn of a fault.
  [[gnu::always_inline]] static Status wait(const Route& call, Args... args) {
    const Status status = call(args...);
    if (status != 0) [[unlikely]] {
      notice_failure(call, status);
    }
    return status;
  }

  // Queues work that may write anywhere.
  [[gnu::always_inline]] static Status launch(const Route& call, Args... args) {
    if (Runtime* runtime = Runtime::current()) runtime->table.note_unread_work();
    return wait(call, args...);
  }

  // Shows that the process uses a GPU. All that needs the loader is done here, where the vendor needs it too.
  static Status start(const Route& call, Args... args) {
    const Scope scope;
    const Status status = call(args...);
    if (status != 0) return status;
    call.library->resolve_routes();
    if (scope) shielded(*scope.thread().runtime, [&] { call.library->backend(*scope.thread().runtime); });
    return 0;
  }
};

}  // namespace memguard
