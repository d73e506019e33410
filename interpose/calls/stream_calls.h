// The calls that make, order and wait for streams and events. Every vendor has them, with the same arguments.
#pragma once

#include <tuple>

#include "interpose/calls/handlers.h"

namespace memguard {

class Ordering;

// Make one before forwarding the call. Each method returns the call's status, and at the level `copies` only
// looks there for a fault.
class StreamCall {
 public:
  using Forward = FunctionRef<Status()>;
  explicit StreamCall(const Route& route);

  Status stream_made(Status status, FunctionRef<Handle()> stream, bool blocking);
  Status end_stream(Handle stream, Forward forward);
  // A `shared` event may be recorded by another process.
  Status event_made(Status status, FunctionRef<Handle()> event, bool shared);
  // It is destroyed, or recorded in a way that cannot be followed.
  void forget_event(Handle event);
  Status record(Handle event, Handle stream, Forward forward);
  Status wait_for_event(Handle stream, Handle event, Forward forward);

  // Success means that the work is done, so these serve queries too.
  Status await_stream(Handle stream, Forward forward);
  Status await_event(Handle event, Forward forward);
  // With 0, the current one.
  Status await_context(Handle context, Forward forward);
  // All streams are put behind something unseen, or the host is.
  Status lose_order(Status status);

  // Work that names no memory.
  enum class Effect : uint8_t { none, signals, waits_unseen };
  Status queue(Handle stream, Effect effect, Forward forward);
  // As a Submission takes them.
  static uint8_t effects_of(Effect effect);

  Status begin_capture(Forward forward);
  Status end_capture(Status status);
  Status code_unloaded(Status status);

  // A host function is queued in a wrapper, which tells when it runs.
  struct HostFunction;
  // `forward` gets what to pass to run_host_function; null if the function is to be queued as it is.
  Status queue_host_function(Handle stream, void* function, void* argument,
                             FunctionRef<Status(HostFunction*)> forward);
  static void run_host_function(HostFunction* queued, Status status, FunctionRef<void(void*, void*)> run);

 private:
  template <class Step>
  void follow(const Step& step);
  template <class Moment>
  Status await(Forward forward, const Moment& moment, bool is_whole_context = false);
  Stream stream_of(Handle stream) const { return {stream, false, route_.per_thread}; }
  StreamState* state_of(Handle stream);
  Status call_on(StreamState* stream, Forward forward);
  Status finish(Status status);

  Scope scope_;
  const Route& route_;
  Ordering* ordering_ = nullptr;
};

// Handlers, for a vendor's types of stream and event.
template <class StreamType, class Event>
struct StreamCalls {
  static constexpr unsigned kNonBlocking = 1;
  static constexpr unsigned kInterprocess = 4;
  using Effect = StreamCall::Effect;

  template <class... Rest>
  static Status create_stream(const Route& call, StreamType* stream, unsigned flags, Rest... rest) {
    StreamCall order(call);
    return order.stream_made(
        call(stream, flags, rest...), [&] { return address_of(*stream); }, (flags & kNonBlocking) == 0);
  }
  static Status destroy_stream(const Route& call, StreamType stream) {
    return StreamCall(call).end_stream(address_of(stream), [&] { return call(stream); });
  }
  static Status create_event(const Route& call, Event* event, unsigned flags) {
    StreamCall order(call);
    return order.event_made(
        call(event, flags), [&] { return address_of(*event); }, (flags & kInterprocess) != 0);
  }
  template <class IpcHandle>
  static Status open_event(const Route& call, Event* event, IpcHandle handle) {
    StreamCall order(call);
    return order.event_made(
        call(event, handle), [&] { return address_of(*event); }, true);
  }
  static Status destroy_event(const Route& call, Event event) {
    StreamCall order(call);
    order.forget_event(address_of(event));
    return call(event);
  }
  template <class... Flags>
  static Status record(const Route& call, Event event, StreamType stream, Flags... flags) {
    return StreamCall(call).record(address_of(event), address_of(stream),
                                   [&] { return call(event, stream, flags...); });
  }
  static Status wait_for_event(const Route& call, StreamType stream, Event event, unsigned flags) {
    return StreamCall(call).wait_for_event(address_of(stream), address_of(event),
                                           [&] { return call(stream, event, flags); });
  }

  static Status await_stream(const Route& call, StreamType stream) {
    return StreamCall(call).await_stream(address_of(stream), [&] { return call(stream); });
  }
  static Status await_event(const Route& call, Event event) {
    return StreamCall(call).await_event(address_of(event), [&] { return call(event); });
  }
  // It succeeds only if both have passed.
  static Status elapsed_time(const Route& call, float* time, Event start, Event end) {
    const Status status =
        StreamCall(call).await_event(address_of(end), [&] { return call(time, start, end); });
    return status != 0 ? status : StreamCall(call).await_event(address_of(start), [] { return 0; });
  }
  template <class... Context>
  static Status await_context(const Route& call, Context... context) {
    return StreamCall(call).await_context((address_of(context) | ... | 0), [&] { return call(context...); });
  }

  template <class... Mode>
  static Status host_function(const Route& call, StreamType stream, void (*function)(void*), void* argument,
                              Mode... mode) {
    constexpr void (*kWrapper)(void*) = [](void* queued) {
      StreamCall::run_host_function(
          static_cast<StreamCall::HostFunction*>(queued), 0,
          [](void* own, void* data) { reinterpret_cast<void (*)(void*)>(own)(data); });
    };
    return StreamCall(call).queue_host_function(
        address_of(stream), reinterpret_cast<void*>(function), argument,
        [&](StreamCall::HostFunction* queued) {
          return queued != nullptr ? call(stream, kWrapper, static_cast<void*>(queued), mode...)
                                   : call(stream, function, argument, mode...);
        });
  }
  template <class Result>
  static Status callback(const Route& call, StreamType stream, void (*function)(StreamType, Result, void*),
                         void* argument, unsigned flags) {
    using Function = decltype(function);
    constexpr Function kWrapper = [](StreamType in, Result status, void* queued) {
      StreamCall::run_host_function(
          static_cast<StreamCall::HostFunction*>(queued), static_cast<Status>(status),
          [&](void* own, void* data) { reinterpret_cast<Function>(own)(in, status, data); });
    };
    return StreamCall(call).queue_host_function(
        address_of(stream), reinterpret_cast<void*>(function), argument,
        [&](StreamCall::HostFunction* queued) {
          return queued != nullptr ? call(stream, kWrapper, static_cast<void*>(queued), flags)
                                   : call(stream, function, argument, flags);
        });
  }

  template <class... Graph>
  static Status end_capture(const Route& call, StreamType stream, Graph*... graph) {
    StreamCall order(call);
    return order.end_capture(call(stream, graph...));
  }

  // For calls of which only the one stream or event matters, typed by the vendor's declaration.
  template <class Signature>
  struct Any;
  template <class Result, class... Args>
  struct Any<Result(Args...)> {
    template <Effect kEffect>
    static Status queue(const Route& call, Args... args) {
      // One that signals writes a value, and one that waits may.
      if (Runtime* runtime = Runtime::current(); runtime != nullptr && kEffect != Effect::none)
        runtime->table.note_unread_work();
      return StreamCall(call).queue(address_of(std::get<StreamType>(std::tuple(args...))), kEffect,
                                    [&] { return call(args...); });
    }
    static Status begin_capture(const Route& call, Args... args) {
      return StreamCall(call).begin_capture([&] { return call(args...); });
    }
    static Status forget_event(const Route& call, Args... args) {
      StreamCall order(call);
      order.forget_event(address_of(std::get<Event>(std::tuple(args...))));
      return call(args...);
    }
    static Status lose_order(const Route& call, Args... args) {
      StreamCall order(call);
      return order.lose_order(call(args...));
    }
    static Status unload(const Route& call, Args... args) {
      StreamCall order(call);
      order.code_unloaded(0);  // another thread may be given the same handles before this call returns
      return order.code_unloaded(call(args...));
    }
  };
};

}  // namespace memguard
