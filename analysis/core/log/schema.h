// What a log says, as plain values. Each has an `each_key`, which gives `key` the name, field and form of its
// members in JSON. The log's writers, its parser and the JSON report all go by those. docs/log-format.md
// describes each key.
#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "analysis/core/memory_use.h"
#include "analysis/core/rules.h"
#include "analysis/core/transfer.h"

namespace memguard::logs {

// How a member is written, where its type does not say.
enum class Form : uint8_t {
  plain,     // always, unless it is an optional without a value
  hex,       // a number, as a string
  if_set,    // left out if it is zero, false or empty
  required,  // an object, without which the one around it counts as absent
  located,   // a stack, beside which a report puts the line to look at
  located_if_set,
};

// A writer visits const values, and the parser others.
template <class Visited, class Value>
concept Is = std::same_as<const Visited, const Value>;

// Every record

struct Identity {
  std::string_view run;
  uint64_t pid = 0;
  std::string_view host;
  std::optional<uint64_t> rank;
};

void each_key(Is<Identity> auto& process, auto& key) {
  key("run", process.run);
  key("pid", process.pid);
  key("host", process.host);
  key("rank", process.rank);
}

// The site of a `finding`, `repeats` or `memory` record.
struct Label {
  std::string_view rule;
  std::string_view action;
  std::string_view call;
  std::optional<uint64_t> site;
  uint64_t count = 0;
};

void each_key(Is<Label> auto& label, auto& key) {
  key("rule", label.rule, Form::if_set);
  key("action", label.action, Form::if_set);
  key("call", label.call, Form::if_set);
  key("site", label.site);
  key("count", label.count, Form::if_set);
}

struct Header {
  uint64_t version = 0;
  std::string_view type;
  Identity process;
  uint64_t time = 0;
  Label label;
};

void each_key(Is<Header> auto& header, auto& key) {
  key("v", header.version);
  key("type", header.type);
  each_key(header.process, key);
  key("time", header.time);
  each_key(header.label, key);
}

void each_key(Is<Frame> auto& frame, auto& key) {
  if (!is_python(frame)) {
    key("module", frame.module);
    key("build_id", frame.build_id);
    key("offset", frame.offset, Form::hex);
  }
  key("function", frame.function, Form::if_set);
  key("file", frame.file, Form::if_set);
  if (!frame.file.empty()) key("line", frame.line);
}

// `process` and `warning`

struct ProcessStart {
  std::string_view version;
  std::string_view mode;
  std::string_view program;
  std::string_view level;
  std::string_view started_by;  // a word for each `memguard run` around it
};

void each_key(Is<ProcessStart> auto& start, auto& key) {
  key("version", start.version, Form::if_set);
  key("mode", start.mode, Form::if_set);
  key("program", start.program, Form::if_set);
  key("level", start.level, Form::if_set);
  key("started_by", start.started_by, Form::if_set);
}

struct OwnTrouble {
  std::string_view message;
};

void each_key(Is<OwnTrouble> auto& trouble, auto& key) { key("message", trouble.message); }

// `finding`

void each_key(Is<Extent> auto& shape, auto& key) {
  key("width", shape.width);
  key("height", shape.height);
  key("depth", shape.depth);
}

struct End {
  uint64_t base = 0;
  uint64_t first = 0;
  uint64_t pitch = 0;
  uint64_t slice_pitch = 0;
  std::string claimed;
  std::string memory;
};

void each_key(Is<End> auto& end, auto& key) {
  key("base", end.base, Form::hex);
  key("first", end.first, Form::hex);
  key("pitch", end.pitch);
  key("slice_pitch", end.slice_pitch);
  key("claimed", end.claimed);
  key("memory", end.memory);
}

struct Transfer {
  Extent shape;
  bool fill = false;
  std::optional<End> source;  // absent for a fill
  End destination;
};

void each_key(Is<Transfer> auto& transfer, auto& key) {
  each_key(transfer.shape, key);
  key("fill", transfer.fill, Form::if_set);
  key("source", transfer.source);
  key("destination", transfer.destination, Form::required);
}

struct Range {
  std::string kind;
  uint64_t address = 0;
  uint64_t size = 0;
  std::string state;
  uint64_t serial = 0;
  std::string side;
  std::optional<uint64_t> device;
  std::string access;
  uint64_t pitch = 0;
  std::optional<uint64_t> stream;
  std::optional<uint64_t> owner_pid;
  Stack made;
  Stack ended;
  // In a stack's place: the index of an earlier range that spells it out. The parser fills the stack in.
  std::optional<uint64_t> made_like;
  std::optional<uint64_t> ended_like;

  bool live() const { return state == "live"; }
  // A handle's "address" is only its name.
  bool has_addresses() const { return kind != "handle"; }
  bool contains(uint64_t byte) const { return has_addresses() && byte >= address && byte - address < size; }
};

void each_key(Is<Range> auto& range, auto& key) {
  key("kind", range.kind);
  key("address", range.address, Form::hex);
  key("size", range.size);
  key("state", range.state);
  key("serial", range.serial);
  key("side", range.side, Form::if_set);
  key("device", range.device);
  key("access", range.access, Form::if_set);
  key("pitch", range.pitch, Form::if_set);
  key("stream", range.stream, Form::hex);
  key("owner_pid", range.owner_pid);
  key("made", range.made, Form::if_set);
  key("made", range.made_like);
  key("ended", range.ended, Form::if_set);
  key("ended", range.ended_like);
}

// Without its stacks.
Range range_of(const Record& record);

struct Piece {
  Extent shape;
  std::string step;
  std::optional<uint64_t> source;
  std::optional<uint64_t> destination;
};

void each_key(Is<Piece> auto& piece, auto& key) {
  each_key(piece.shape, key);
  key("step", piece.step);
  key("source", piece.source, Form::hex);
  key("destination", piece.destination, Form::hex);
}

struct Failure {
  std::string call;
  int64_t result = 0;
  Stack stack;
};

void each_key(Is<Failure> auto& failure, auto& key) {
  key("call", failure.call);
  key("result", failure.result);
  key("stack", failure.stack);
}

// A piece of queued work: one side of a race, or a launch that may have been running.
struct Work {
  std::string call;
  std::string kernel;
  std::optional<uint64_t> node;
  std::string stream;
  std::string use;
  std::optional<uint64_t> address;
  uint64_t size = 0;
  Stack stack;
};

void each_key(Is<Work> auto& work, auto& key) {
  key("call", work.call);
  key("kernel", work.kernel, Form::if_set);
  key("node", work.node);
  key("stream", work.stream, Form::if_set);
  key("use", work.use, Form::if_set);
  key("address", work.address, Form::hex);
  if (work.address) key("size", work.size);
  key("stack", work.stack, Form::located);
}

struct Race {
  Work earlier;
  Work later;
  uint64_t waited_us = 0;
  bool latent = false;
  std::optional<bool> certain;  // older releases do not say
  bool learned = false;         // only by older releases
};

void each_key(Is<Race> auto& race, auto& key) {
  key("certain", race.certain);
  key("learned", race.learned);
  key("waited_us", race.waited_us);
  key("latent", race.latent);
  key("earlier", race.earlier, Form::required);
  key("later", race.later, Form::required);
}

// A kernel's own `assert` that failed.
struct Assertion {
  std::string file;
  uint64_t line = 0;
  std::string function;
  std::string condition;
};

void each_key(Is<Assertion> auto& assertion, auto& key) {
  key("file", assertion.file);
  key("line", assertion.line);
  key("function", assertion.function);
  key("condition", assertion.condition);
}

struct Fault {
  std::string rests_on;
  std::string access;
  std::optional<Assertion> assertion;
  uint64_t fitting = 0;  // how many of the first launches could be the cause
  std::vector<Work> launches;
};

void each_key(Is<Fault> auto& fault, auto& key) {
  key("rests_on", fault.rests_on);
  key("access", fault.access, Form::if_set);
  key("assert", fault.assertion);
  key("fitting", fault.fitting);
  key("launches", fault.launches);
}

// What a kernel has done at the finding's address.
struct KernelAccess {
  std::string use;
  uint64_t size = 0;
  std::optional<uint64_t> parameter;
};

void each_key(Is<KernelAccess> auto& access, auto& key) {
  key("use", access.use);
  key("size", access.size);
  key("parameter", access.parameter);
}

// A line inside a kernel.
struct Source {
  std::string file;
  uint64_t line = 0;
  std::string text;
};

void each_key(Is<Source> auto& source, auto& key) {
  key("file", source.file);
  key("line", source.line);
  key("text", source.text, Form::if_set);
}

// The part of a finding that tells its site from others, and gives its line and its rank.
struct Calls {
  std::optional<int64_t> result;
  std::string kernel;
  std::optional<Source> source;
  std::optional<Race> race;
  std::optional<Fault> fault;
  Stack stack;

  // The launches that could be the fault's cause.
  std::span<const Work> fitting() const;
  std::vector<Stack*> stacks();
};

void each_key(Is<Calls> auto& calls, auto& key) {
  key("result", calls.result);
  key("kernel", calls.kernel, Form::if_set);
  key("source", calls.source);
  key("race", calls.race);
  key("fault", calls.fault);
  key("stack", calls.stack);
}

// What the first finding from a site adds.
struct Detail : Calls {
  std::string runtime_call;
  std::vector<std::string> message;
  std::optional<uint64_t> address;
  std::optional<KernelAccess> access;
  std::optional<Transfer> transfer;
  std::vector<Piece> pieces;
  uint64_t piece_count = 0;
  std::vector<Range> ranges;
  uint64_t ranges_omitted = 0;
  std::optional<Failure> earlier_failure;

  Calls& calls() { return *this; }
  const Calls& calls() const { return *this; }
};

void each_key(Is<Detail> auto& detail, auto& key) {
  key("runtime_call", detail.runtime_call, Form::if_set);
  key("message", detail.message);
  key("address", detail.address, Form::hex);
  key("access", detail.access);
  key("transfer", detail.transfer);
  key("pieces", detail.pieces, Form::if_set);
  key("piece_count", detail.piece_count, Form::if_set);
  key("ranges", detail.ranges);
  key("ranges_omitted", detail.ranges_omitted, Form::if_set);
  key("earlier_failure", detail.earlier_failure);
  each_key(detail.calls(), key);
}

// `memory`

void each_key(Is<Holder> auto& holder, auto& key) {
  key("kind", holder.kind);
  key("device", holder.device);
  key("count", holder.count);
  key("bytes", holder.bytes);
  key("growing", holder.growing, Form::if_set);
  key("made", holder.made, Form::located_if_set);
}

void each_key(Is<Shortage::Neighbour> auto& other, auto& key) {
  key("pid", other.pid);
  key("rank", other.rank);
  key("program", other.program);
  key("bytes", other.bytes);
}

void each_key(Is<Shortage> auto& shortage, auto& key) {
  key("call", shortage.call);
  key("requested", shortage.requested);
  key("device", shortage.device);
  key("free", shortage.free);
  key("total", shortage.total);
  key("held_bytes", shortage.held);
  key("stack", shortage.stack, Form::located);
  key("holders", shortage.holders);
  key("others", shortage.others);
}

void each_key(Is<Peak> auto& peak, auto& key) {
  key("device", peak.device);
  key("bytes", peak.bytes);
  key("time", peak.time);
  key("holders", peak.holders);
}

void each_key(Is<Timeline::Sample> auto& sample, auto& key) {
  key("time", sample.time);
  key("total", sample.total);
  key("bytes", sample.by_site);
}

void each_key(Is<Timeline> auto& timeline, auto& key) {
  key("sites", timeline.sites);
  key("samples", timeline.samples);
}

void each_key(Is<Usage> auto& usage, auto& key) {
  key("peaks", usage.peaks);
  key("timeline", usage.timeline);
}

// `summary`, which has a Usage too

struct Held {
  std::string kind;
  uint64_t count = 0;
  uint64_t bytes = 0;
  uint64_t address = 0;
  Stack made;
  bool reset = false;  // never freed, but ended with its context
  bool pool = false;   // so that line has made a pool grow, and others may have filled it

  // Equal for those of one kind from one line, whatever led to that line.
  std::string line_key() const;
  void add(const Held& other);
};

void each_key(Is<Held> auto& held, auto& key) {
  key("kind", held.kind);
  key("count", held.count);
  key("bytes", held.bytes);
  key("reset", held.reset, Form::if_set);
  key("pool", held.pool, Form::if_set);
  key("address", held.address, Form::hex);
  key("made", held.made);
}

// What a report sums over processes.
struct Totals {
  uint64_t copies = 0;
  uint64_t fills = 0;
  uint64_t allocations = 0;
  uint64_t frees = 0;
  uint64_t suppressed = 0;
  uint64_t held_count = 0;
  uint64_t held_bytes = 0;
  uint64_t waited_us = 0;
  uint64_t not_judged = 0;
  uint64_t launches = 0;

  void add(const Totals& other);
};

inline constexpr std::pair<std::string_view, uint64_t Totals::*> kTotalsKeys[] = {
    {"copies", &Totals::copies},           {"fills", &Totals::fills},
    {"allocations", &Totals::allocations}, {"frees", &Totals::frees},
    {"suppressed", &Totals::suppressed},   {"held_count", &Totals::held_count},
    {"held_bytes", &Totals::held_bytes},   {"waited_us", &Totals::waited_us},
    {"not_judged", &Totals::not_judged},   {"launches", &Totals::launches}};

void each_key(Is<Totals> auto& totals, auto& key) {
  for (const auto& [name, field] : kTotalsKeys) key(name, totals.*field);
}

// The driver's copy and fill calls as CUPTI saw them.
struct Audit {
  uint64_t seen = 0;
  uint64_t bypassed = 0;  // those that came through no wrapper
};

void each_key(Is<Audit> auto& audit, auto& key) {
  key("seen", audit.seen);
  key("bypassed", audit.bypassed);
}

struct ProcessEnd {
  std::string_view signal;
  Totals totals;
  std::array<uint64_t, kOutcomeNames.size()> by_outcome{};
  uint64_t blocks = 0;
  std::vector<std::string> notes;
  std::optional<Audit> audit;
  std::vector<Held> held;
  uint64_t exit_status = 0;
};

void each_key(Is<ProcessEnd> auto& end, auto& key) {
  key("signal", end.signal, Form::if_set);
  key("exit_status", end.exit_status, Form::if_set);
  each_key(end.totals, key);
  for (size_t i = 0; i < kOutcomeNames.size(); ++i) key(kOutcomeNames[i], end.by_outcome[i]);
  key("blocks", end.blocks, Form::if_set);
  key("notes", end.notes, Form::if_set);
  key("audit", end.audit);
  key("held", end.held);
}

// A log may hold any number, so sums and products stop at the largest one.
inline uint64_t capped_sum(uint64_t a, uint64_t b) { return (Checked(a) + b).saturated(); }
inline uint64_t capped_product(uint64_t a, uint64_t b) { return (Checked(a) * b).saturated(); }

// Bytes from the first one named to just past the last.
uint64_t span(const Extent& shape, uint64_t pitch, uint64_t slice_pitch);

// Whether `byte` lies in one of the rows at this end, rather than between them.
bool names_byte(const Extent& shape, const End& end, uint64_t byte);

}  // namespace memguard::logs
