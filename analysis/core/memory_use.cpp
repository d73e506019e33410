#include "analysis/core/memory_use.h"

namespace memguard {
namespace {

void add_holders(JsonWriter& json, std::string_view key, const std::vector<Holder>& holders,
                 const AddStack& add_stack) {
  json.add_objects(key, holders,
                   [&](JsonWriter& item, const Holder& one) { add_holder(item, one, add_stack); });
}

}  // namespace

void add_holder(JsonWriter& json, const Holder& holder, const AddStack& add_stack) {
  json.add("kind", holder.kind).add("device", holder.device).add("count", holder.count);
  json.add("bytes", holder.bytes).add_if(holder.growing, "growing", true);
  if (!holder.made.empty()) add_stack(json, "made", holder.made);
}

void add_usage(JsonWriter& json, const Usage& usage, const AddStack& add_stack) {
  json.add_objects("peaks", usage.peaks, [&](JsonWriter& item, const Peak& peak) {
    item.add("device", peak.device).add("bytes", peak.bytes).add("time", peak.time);
    add_holders(item, "holders", peak.holders, add_stack);
  });
  add_holders(json.open("timeline"), "sites", usage.timeline.sites, add_stack);
  json.add_objects("samples", usage.timeline.samples, [](JsonWriter& item, const Timeline::Sample& sample) {
    item.add("time", sample.time).add("total", sample.total).add("bytes", sample.by_site);
  });
  json.close();
}

void add_shortage(JsonWriter& json, const Shortage& shortage, const AddStack& add_stack) {
  json.add("call", shortage.call).add("requested", shortage.requested).add("device", shortage.device);
  json.add("free", shortage.free).add("total", shortage.total).add("held_bytes", shortage.held);
  add_stack(json, "stack", shortage.stack);
  add_holders(json, "holders", shortage.holders, add_stack);
  json.add_objects("others", shortage.others, [](JsonWriter& item, const Shortage::Neighbour& other) {
    item.add("pid", other.pid)
        .add("rank", other.rank)
        .add("program", other.program)
        .add("bytes", other.bytes);
  });
}

}  // namespace memguard
