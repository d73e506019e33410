// The entry points that make, order and wait for streams and events.
#include "interpose/calls/stream_calls.h"
#include "interpose/frontends/hip/backend.h"

namespace memguard::hip {
namespace {

using Streams = StreamCalls<StreamHandle, Event>;
using Effect = StreamCall::Effect;

template <class... Rest>
Status create_blocking_stream(const Route& call, StreamHandle* stream, Rest... rest) {
  StreamCall order(call);
  return order.stream_made(
      call(stream, rest...), [&] { return address_of(*stream); }, true);
}

// Unlike CUDA's, it waits for the stream's work.
Status destroy_stream(const Route& call, StreamHandle stream) {
  if (address_of(stream) > kPerThreadStream)
    StreamCall(call).await_stream(address_of(stream), [] { return 0; });
  return Streams::destroy_stream(call, stream);
}

Status create_event(const Route& call, Event* event) {
  StreamCall order(call);
  return order.event_made(
      call(event), [&] { return address_of(*event); }, false);
}

}  // namespace

#include "interpose/frontends/hip/streams.inc"

}  // namespace memguard::hip
