#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "analysis/core/text/text.h"
#include "analysis/explain/holders.h"
#include "analysis/memory/shared/snapshot.h"
#include "tools/command/commands.h"
#include "tools/command/report/formats.h"
#include "tools/command/report/phrases.h"
#include "tools/command/report/text_rows.h"

namespace memguard::command {
namespace {

constexpr size_t kBriefRows = 200;
constexpr size_t kBriefEnded = 10;
constexpr size_t kBriefHolders = 20;

std::string_view state_of(const TableFile& table, const Snapshot& snapshot) {
  return table.alive ? "running" : snapshot.exited ? "exited" : "killed or crashed";
}

// Reservations and handles are not memory that anything can use.
std::pair<uint64_t, Size> count_and_bytes(const Snapshot& snapshot) {
  uint64_t count = 0;
  uint64_t bytes = 0;
  for (const Record& record : snapshot.records) {
    if (!record.live() || !is_memory(record.kind)) continue;
    ++count;
    bytes = logs::capped_sum(bytes, record.size);
  }
  return {count, bytes};
}

std::string usable_memory(const Snapshot& snapshot) {
  const auto [count, bytes] = count_and_bytes(snapshot);
  return concat(short_size(bytes), " in ", counted(count, "range"));
}

void add_table(JsonWriter& json, const TableFile& table, const Snapshot& snapshot) {
  const auto [count, bytes] = count_and_bytes(snapshot);
  json.add("table", table.name).add("pid", table.pid).add("rank", snapshot.rank).add("host", snapshot.host);
  json.add("program", snapshot.program)
      .add("state", state_of(table, snapshot))
      .add("started", snapshot.started);
  json.add("held_count", count).add("held_bytes", bytes);
}

void list_tables_as_json() {
  JsonWriter json(write_output);
  json.add("version", 1).add_objects("tables", list_tables(), [](JsonWriter& item, const TableFile& table) {
    try {
      add_table(item, table, read_snapshot(table.name));
    } catch (const TableError& error) {
      item.add("table", table.name)
          .add("pid", table.pid)
          .add("state", "unreadable")
          .add("error", error.what());
    }
  });
  json.finish();
}

std::string table_list(const Palette& palette) {
  std::vector<Row> rows = {{"PID", "RANK", "STATE", "STARTED", "HOLDS", "PROGRAM", "TABLE"}};
  for (std::string& title : rows[0]) title = palette.bold(title);
  for (const TableFile& table : list_tables()) {
    try {
      const Snapshot snapshot = read_snapshot(table.name);
      rows.push_back({concat(table.pid), snapshot.rank ? concat(*snapshot.rank) : "-",
                      std::string(state_of(table, snapshot)), time_text(snapshot.started),
                      usable_memory(snapshot), printable(file_name(snapshot.program)),
                      printable(table.name)});
    } catch (const TableError&) {
      rows.push_back(
          {concat(table.pid), "-", palette.bad("unreadable"), "-", "-", "-", printable(table.name)});
    }
  }
  if (rows.size() > 1) return columns(rows, "");
  return "No tables. A process has one while it uses a GPU under memguard, and leaves it only if it is "
         "killed.\n";
}

TableFile find_table(const std::string& target) {
  std::vector<TableFile> tables = list_tables();
  std::erase_if(tables, [&](const TableFile& table) {
    return table.name != file_name(target) && concat(table.pid) != target;
  });
  if (tables.empty()) {
    throw Error(concat("there is no table of yours for '", target,
                       "'. The process may have exited cleanly, not used a GPU under memguard, or had "
                       "MEMGUARD_TABLE=private. `memguard inspect` lists the tables."));
  }
  // Pids repeat, over time and between containers: take the living one, or else the latest.
  std::ranges::stable_sort(tables, {}, &TableFile::alive);
  if (tables.size() > 1) {
    complain(concat(tables.size(), " tables have that pid; this is ", tables.back().name,
                    ". Give a table's name to see another."));
  }
  return tables.back();
}

// The bytes of each holder when watching began.
using Baseline = std::map<std::string, Size>;

std::string key_of(const Holder& holder) {
  const Frame* frame = own_frame(holder.made);
  std::string key = concat(holder.kind, ' ', device_text(holder.device), ' ');
  if (frame != nullptr && !frame->file.empty()) return key + place_text(*frame);
  logs::append_stack_key(holder.made, key);
  return key;
}

// One reading of a table.
class MapWriter {
 public:
  MapWriter(const TableFile& table, const InspectArguments& arguments, Symbolizer& symbolizer,
            std::optional<Baseline>& baseline)
      : table_(table),
        snapshot_(read_snapshot(table.name)),
        symbolizer_(symbolizer),
        palette_(arguments.colour, STDOUT_FILENO),
        full_(arguments.full),
        holders_only_(arguments.holders_only || arguments.watch) {
    holders_ = holders_of(ledger_of(snapshot_).entries(), [&](StackId id) { return stack(id); });
    for (Holder& holder : holders_) holder.growing = false;  // one reading cannot tell
    if (arguments.watch) compare_with(baseline);
    if (holders_only_) return;
    // A reservation comes before its mappings, and a pool before its blocks.
    std::ranges::sort(snapshot_.records, {}, [](const Record& record) {
      return std::tuple(record.address, record.kind != Kind::reservation, record.kind == Kind::block,
                        record.serial);
    });
  }

  std::string write(std::optional<uint64_t> address) {
    const logs::Process process{
        .host = snapshot_.host, .pid = static_cast<uint64_t>(table_.pid), .rank = snapshot_.rank};
    append(text_, palette_.bold(printable(concat(process_text(process), ": ", snapshot_.program))), "\n  ",
           state_of(table_, snapshot_), "; started ", time_text(snapshot_.started), "; holds ",
           usable_memory(snapshot_), '\n');
    if (address) {
      write_address(*address);
    } else if (holders_only_) {
      write_holders();
    } else {
      write_holders();
      write_live();
      write_others("Physical handles", SIZE_MAX,
                   [](const Record& record) { return record.live() && record.kind == Kind::handle; });
      write_others("Ended, the last made first", kBriefEnded,
                   [](const Record& record) { return !record.live() && record.kind != Kind::handle; });
      if (full_)
        write_others("Released handles", 0,
                     [](const Record& record) { return !record.live() && record.kind == Kind::handle; });
    }
    write_notes();
    return std::move(text_);
  }

  void add_all(JsonWriter& json, std::optional<uint64_t> address) {
    add_table(json.add("version", 1), table_, snapshot_);
    json.add("time", std::chrono::system_clock::now().time_since_epoch() / std::chrono::microseconds(1));
    json.add_objects("holders", holders_, [&](JsonWriter& item, const Holder& holder) {
      keys_of(item).add(holder);
      if (!growth_.empty()) item.add("growth", growth_[&holder - holders_.data()]);
    });
    if (!holders_only_) add_ranges(json, address);
    json.add("notes", notes());
  }

 private:
  void compare_with(std::optional<Baseline>& baseline) {
    if (!baseline) {
      baseline.emplace();
      for (const Holder& holder : holders_) (*baseline)[key_of(holder)] = holder.bytes;
    }
    for (Holder& holder : holders_) {
      growth_.push_back(static_cast<int64_t>(holder.bytes - (*baseline)[key_of(holder)]));
      holder.growing = growth_.back() > 0;
    }
  }

  // A million blocks may share a few stacks, so ranges give theirs by number.
  void add_ranges(JsonWriter& json, std::optional<uint64_t> address) {
    if (address) keep_those_at(*address);
    std::map<StackId, size_t> numbers;
    std::vector<StackId> used;
    const auto number_of = [&](StackId id) -> std::optional<uint64_t> {
      if (id == kNoStack) return std::nullopt;
      const auto [entry, is_new] = numbers.try_emplace(id, used.size());
      if (is_new) used.push_back(id);
      return entry->second;
    };
    json.add_objects("ranges", snapshot_.records, [&](JsonWriter& item, const Record& record) {
      logs::Range range = logs::range_of(record);
      range.made_like = number_of(record.made);
      range.ended_like = number_of(record.ended);
      keys_of(item).add(range);
      item.add("vendor", record.vendor == Vendor::hip ? "hip" : "cuda")
          .add_if(record.shared != 0, "shared", true);
    });
    json.add_objects("stacks", used, [&](JsonWriter& item, StackId id) {
      keys_of(item)("stack", stack(id), logs::Form::located);
    });
  }

  void keep_those_at(uint64_t address) {
    std::erase_if(snapshot_.records, [&](const Record& record) {
      return record.kind == Kind::handle || !record.range().contains(address);
    });
    std::ranges::sort(snapshot_.records, {}, &Record::serial);
  }

  // One that has grown is listed however small it still is.
  void write_holders() {
    std::vector<Row> rows;
    for (size_t i = 0; i < holders_.size(); ++i) {
      const int64_t growth = growth_.empty() ? 0 : growth_[i];
      if (!full_ && rows.size() >= (growth > 0 ? 2 : 1) * kBriefHolders) continue;
      Row row = holder_row(holders_[i], device_text(holders_[i].device), palette_);
      row.insert(row.begin() + 1, growth > 0   ? palette_.bad('+' + short_size(growth))
                                  : growth < 0 ? palette_.good('-' + short_size(-static_cast<Size>(growth)))
                                               : "");
      rows.push_back(std::move(row));
    }
    write_section(
        growth_.empty() ? "Holders, the largest first" : "Holders, and their growth since watching began",
        rows.empty() ? std::vector<Row>{{"nothing"}} : rows, holders_.size() - rows.size());
  }

  const Stack& stack(StackId id) {
    const auto [entry, added] = stacks_.try_emplace(id);
    const auto stored = snapshot_.stacks.find(id);
    if (added && stored != snapshot_.stacks.end()) {
      entry->second = stored->second;
      symbolizer_.resolve(entry->second, snapshot_.started);
    }
    return entry->second;
  }

  // Adds the record's line, and a line for each further frame or event.
  void add_rows(const Record& record, std::string_view indent, std::vector<Row>& rows) {
    std::vector<std::string> traits;
    if (record.device != kNoDevice) traits.push_back(concat("device ", record.device));
    if (record.kind == Kind::mapping && record.live())
      traits.emplace_back(record.access() == Access::none ? "no access" : name(record.access()));
    if (record.kind == Kind::pitched) traits.push_back("pitch " + size_text(record.pitch));
    if (record.shared != 0 && record.kind != Kind::import) traits.emplace_back("shared");
    if (record.kind == Kind::block) {
      if (record.stream() != 0) traits.push_back("stream " + hex_text(record.stream()));
      if (record.has(trait::kReplayed)) traits.emplace_back("a graph's");
      if (record.has(trait::kDisputed)) traits.push_back(concat(record.references, " that overlap"));
    }
    if (record.vendor == Vendor::hip) traits.emplace_back("HIP");

    std::vector<Row> sites;
    add_stack_rows(concat(made_verb(name(record.kind)), " at"), stack(record.made), palette_, full_, sites);
    add_stack_rows(concat(ended_verb(logs::range_of(record)), " at"), stack(record.ended), palette_, full_,
                   sites);
    sites.resize(std::max<size_t>(sites.size(), 1));
    Row head = {concat(indent, hex_text(record.address)), short_size(record.size),
                std::string(name(record.kind)), joined(traits, ", ")};
    for (const Row& site : sites) {
      rows.push_back(std::exchange(head, Row(head.size())));
      rows.back().insert(rows.back().end(), site.begin(), site.end());
    }
  }

  void write_live() {
    std::vector<Row> rows;
    Range rest;  // of the current reservation
    size_t left_out = 0;
    const auto add_hole = [&](uint64_t end) {
      if (rest.begin < end)
        rows.push_back({palette_.faint("  " + hex_text(rest.begin)),
                        palette_.faint(short_size(end - rest.begin)), palette_.faint("not mapped")});
    };
    for (const Record& record : snapshot_.records) {
      if (!record.live() || record.kind == Kind::handle) continue;
      if (!full_ && rows.size() >= kBriefRows) {
        ++left_out;
        continue;
      }
      if (record.kind == Kind::block) {
        add_rows(record, rest.end != 0 ? "    " : "  ", rows);
        continue;
      }
      const bool inside = record.kind == Kind::mapping && rest.contains(record.address);
      add_hole(inside ? record.address : rest.end);
      add_rows(record, inside ? "  " : "", rows);
      rest = inside                             ? Range{record.range().end, rest.end}
             : record.kind == Kind::reservation ? record.range()
                                                : Range{};
    }
    if (left_out == 0) add_hole(rest.end);
    write_section("Address map", rows.empty() ? std::vector<Row>{{"nothing"}} : rows, left_out);
  }

  void write_others(std::string_view title, size_t brief, bool (*belongs)(const Record&)) {
    std::vector<Record> records;
    std::ranges::copy_if(snapshot_.records, std::back_inserter(records), belongs);
    std::ranges::sort(records, std::greater(), &Record::serial);
    const size_t shown = full_ ? records.size() : std::min({records.size(), brief, kBriefRows});
    std::vector<Row> rows;
    for (size_t i = 0; i < shown; ++i) add_rows(records[i], "", rows);
    if (!rows.empty()) write_section(title, rows, records.size() - shown);
  }

  void write_section(std::string_view title, const std::vector<Row>& rows, size_t left_out) {
    append(text_, '\n', palette_.bold(title), '\n', columns(rows, "  "));
    if (left_out != 0) append(text_, "  and ", grouped(left_out), " more; --full lists them\n");
  }

  void write_address(uint64_t address) {
    append(text_, '\n', palette_.bold("Address " + hex_text(address)), '\n');
    keep_those_at(address);
    if (snapshot_.records.empty()) text_ += "  No range in the table holds it, live or ended.\n";
    for (const Record& record : snapshot_.records) {
      logs::Range range = logs::range_of(record);
      range.made = stack(record.made);
      range.ended = stack(record.ended);
      append(text_, "  ", sighting_text(range, address), '\n', range_sites(range, palette_, full_, "    "));
    }
  }

  std::vector<std::string> notes() const {
    std::vector<std::string> notes = symbolizer_.notes();
    if (!snapshot_.damage.empty())
      notes.push_back(concat("The table is damaged, and only its start was read: ", snapshot_.damage, '.'));
    if (snapshot_.torn != 0)
      notes.push_back(
          concat("Left out as half written or damaged: ", counted(snapshot_.torn, "record"), '.'));
    if (snapshot_.changed)
      notes.emplace_back("The process kept changing its table, so this map may mix two moments.");
    if (snapshot_.partial)
      notes.emplace_back("Shared memory ran out, so ranges that the process made later are missing.");
    return notes;
  }

  void write_notes() {
    const std::vector<std::string> all = notes();
    if (!all.empty()) append(text_, '\n', palette_.wary("Notes"), '\n');
    for (const std::string& note : all) append(text_, "  ", printable(note), '\n');
  }

  TableFile table_;
  Snapshot snapshot_;
  Symbolizer& symbolizer_;
  std::map<StackId, Stack> stacks_;
  Palette palette_;
  bool full_;
  bool holders_only_;
  std::vector<Holder> holders_;
  std::vector<int64_t> growth_;  // of each, when watching
  std::string text_;
};

}  // namespace

int inspect(const InspectArguments& arguments) {
  if (!(arguments.interval >= 0.01 && arguments.interval <= 86400))
    throw Error("--interval takes from 0.01 to 86400 seconds.");
  if (arguments.target.empty()) {
    arguments.as_json ? list_tables_as_json()
                      : write_output(table_list(Palette(arguments.colour, STDOUT_FILENO)));
    return kExitClean;
  }
  const auto address =
      arguments.address.empty() ? std::nullopt : std::optional(parse_address(arguments.address));
  TableFile table = find_table(arguments.target);
  Symbolizer symbolizer(arguments.binaries);
  std::optional<Baseline> baseline;
  for (;; table.alive = table_is_alive(table.name)) {
    try {
      MapWriter writer(table, arguments, symbolizer, baseline);
      if (arguments.as_json) {
        // When watching, each reading is one line.
        JsonWriter json = arguments.watch ? JsonWriter() : JsonWriter(write_output);
        writer.add_all(json, address);
        write_output(json.finish());
      } else {
        const char* start = !arguments.watch ? "" : isatty(STDOUT_FILENO) != 0 ? "\x1b[H\x1b[2J" : "\n";
        write_output(start + writer.write(address));
      }
    } catch (const TableError& error) {
      if (!baseline || table_is_alive(table.name))
        throw Error(concat("cannot read the table ", table.name, ": ", error.what(), '.'));
      complain("the process has exited.");
      return kExitClean;
    }
    if (!arguments.watch || !table.alive) return kExitClean;
    std::this_thread::sleep_for(std::chrono::duration<double>(arguments.interval));
  }
}

}  // namespace memguard::command
