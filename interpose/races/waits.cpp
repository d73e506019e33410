#include "interpose/races/waits.h"

#include <thread>
#include <utility>

namespace memguard {
namespace {

// The shortest sleep takes about this long, which would be much of a short wait.
constexpr std::chrono::microseconds kSpin{200};

void pause(std::chrono::nanoseconds waited) {
  if (waited > kSpin)
    std::this_thread::sleep_for(
        std::min<std::chrono::nanoseconds>(waited / 16, std::chrono::milliseconds(1)));
}

}  // namespace

// Runs `work` in the stream's context, and in the mode in which no question spoils a capture; but not if the
// stream is itself being captured, or cannot be used.
void Waits::visit(ThreadState& thread, const StreamName& name,
                  FunctionRef<void(const Stream&, Handle)> work) {
  using What = StreamName::What;
  // Another thread's default stream has no handle here, but the legacy stream waits for it.
  const Handle handle = name.what == What::made                                     ? name.handle
                        : name.what == What::per_thread && name.handle == thread.id ? kPerThreadStream
                                                                                    : 0;
  const Stream stream{handle, false};
  std::optional<InContext> context;
  if (name.what != What::made && context.emplace(backend_.actions, name.context).status() != 0) return;
  if (const Visiting visiting(backend_.actions, stream); visiting) work(stream, visiting.context());
}

// Nothing while another thread is in a call on the stream, or on one that a question would involve.
std::optional<Waits::Answer> Waits::try_to_ask(ThreadState& thread, StreamState& stream, Tick tick,
                                               Tick& newest) {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return std::nullopt;
  const std::optional<StreamName> name = schedule_.name_of(stream.id);
  const Ending& ending = endings_[stream.id];
  std::optional<bool> busy;
  newest = ending.tick;
  if (name) {
    const StreamSet involved =
        stream.bit | (name->what != StreamName::What::made ? stream.peers : Relaxed<StreamSet>());
    StreamSet held = 0;
    each_stream(involved, [&](StreamId id) { held |= schedule_[id].try_hold() ? bit_of(id) : 0; });
    newest = stream.tick;
    if (held == involved)
      visit(thread, *name, [&](const Stream& asked, Handle) { busy = backend_.questions.is_busy(asked); });
    each_stream(held, [&](StreamId id) { schedule_[id].release(); });
    if (held != involved) return std::nullopt;
  } else if (ending.event != 0 && ending.tick >= tick) {
    const InContext context(backend_.actions, ending.context);
    if (context.status() == 0) busy = backend_.questions.is_ahead(ending.event);
  }
  return !busy ? Answer::cannot_tell : *busy ? Answer::busy : Answer::done;
}

// A thread that keeps the stream to itself is asked for a mark instead.
Waits::Answer Waits::ask(ThreadState& thread, StreamId id, Tick tick) {
  StreamState& stream = schedule_[id];
  const Time start = std::chrono::steady_clock::now();
  while (stream.done() < tick) {
    Tick newest = 0;
    const std::optional<Answer> answer = try_to_ask(thread, stream, tick, newest);
    if (answer == Answer::done) schedule_.pass(stream, newest, newest);
    if (stream.last_mark < tick && answer.value_or(Answer::busy) == Answer::busy) stream.next_mark_time = 0;
    if (answer) return *answer;
    if (std::chrono::steady_clock::now() - start > kSpin) return Answer::busy;
  }
  stream.finished.raise(tick);
  return Answer::done;
}

Waits::Answer Waits::wait(ThreadState& thread, StreamId stream, Tick tick, Time start) {
  using namespace std::chrono;
  const Time began = steady_clock::now();
  Time moved = began;
  Tick motion = 0;
  Answer answer = Answer::busy;
  while ((answer = ask(thread, stream, tick)) == Answer::busy) {
    const Schedule::Outlook outlook = schedule_.outlook(stream, tick);
    const Time now = steady_clock::now();
    if (std::exchange(motion, outlook.motion) != outlook.motion) moved = now;
    if (now - start >= kLongest || (outlook.opaque_may_run && now - moved >= kLongestForOpaque)) {
      if (outlook.opaque_may_run || outlook.opaque_ahead) answer = Answer::cannot_tell;
      break;
    }
    pause(now - began);
  }
  thread.waited.add(duration_cast<microseconds>(steady_clock::now() - began).count() + 1);
  return answer;
}

bool Waits::drain(ThreadState& thread, Handle context, Patience& patience) {
  const Time began = std::chrono::steady_clock::now();
  for (const auto& [id, tick] : schedule_.unfinished(context)) {
    StreamState& stream = schedule_[id];
    while (!stream.has_ended(tick)) {
      Tick newest = 0;
      const Answer answer = try_to_ask(thread, stream, tick, newest).value_or(Answer::busy);
      if (answer == Answer::done) {
        stream.found_idle.raise(newest);
        break;
      }
      if (!schedule_[patience.stream].has_ended(patience.tick)) return false;
      const std::chrono::nanoseconds waited = std::chrono::steady_clock::now() - began;
      if (answer == Answer::cannot_tell || waited >= patience.limit) {
        patience.stream = id;
        patience.tick = tick;
        return false;
      }
      pause(waited);
    }
  }
  return true;
}

// An event behind an opaque kernel could stop a hardware queue that other streams share.
void Waits::stream_ending(ThreadState& thread, StreamState& state, Handle stream) {
  if (schedule_.outlook(state.id, state.tick + 1).opaque_ahead) return;
  visit(thread, {.handle = stream}, [&](const Stream& last, Handle context) {
    Ending& ending = endings_[state.id];
    if (ending.event != 0 && ending.context != context)
      backend_.actions.destroy_event(std::exchange(ending.event, 0));
    if (ending.event == 0) ending.event = backend_.actions.create_event();
    ending.context = context;
    ending.tick =
        ending.event != 0 && backend_.actions.record(ending.event, last) == 0 ? state.tick : Relaxed<Tick>();
  });
}

void Waits::context_ended(Handle context) {
  const std::lock_guard lock(mutex_);
  for (Ending& ending : endings_) {
    if (ending.context == context) ending = {};
  }
}

}  // namespace memguard
