// The text report.
#include <algorithm>

#include "analysis/core/text/text.h"
#include "tools/command/report/blamed_work.h"
#include "tools/command/report/formats.h"
#include "tools/command/report/phrases.h"
#include "tools/command/report/text_rows.h"

namespace memguard::command {
namespace {

constexpr size_t kBriefFrames = 12;
constexpr size_t kBriefItems = 8;

// Ends `row` with the frame's place, or else `otherwise`; its function; and `remark`.
Row line_row(Row row, const Frame* frame, std::string_view otherwise, std::string_view remark,
             const Palette& palette) {
  row.push_back(frame != nullptr ? palette.place(printable(place_text(*frame, true))) : printable(otherwise));
  row.push_back(frame != nullptr ? printable(function_text(*frame)) : "");
  row.push_back(printable(remark));
  return row;
}

class TextWriter {
 public:
  TextWriter(Report& report, const Palette& palette, bool full)
      : report_(report), summary_(report.summary), palette_(palette), full_(full) {}

  void write(const TextSink& sink) {
    append(text_, palette_.bold("memguard: " + headline(summary_)), '\n');
    if (summary_.address) write_address();
    if (summary_.sites.size() > 1) append(text_, '\n', site_lines(report_, palette_, SIZE_MAX));
    for (size_t i = 0; i < summary_.sites.size(); ++i) {
      write_site(summary_.sites[i], i + 1);
      sink(std::exchange(text_, {}));
    }
    write_memory();
    write_holdings();
    write_processes();
    const std::vector<std::string> notes = report_.notes();
    if (!summary_.warnings.empty() || !notes.empty()) heading("Notes");
    for (const logs::Warning& warning : summary_.warnings) {
      append(text_, "  ", palette_.wary("warning"), " from ", processes_text(summary_, warning.processes),
             ": ", printable(warning.message), '\n');
    }
    for (const std::string& note : notes) append(text_, "  ", printable(note), '\n');
    sink(text_);
  }

  std::string site_alone(const logs::Site& site, size_t number) && {
    write_site(site, number);
    return std::move(text_);
  }

 private:
  void heading(std::string_view title) { append(text_, '\n', palette_.bold(title), '\n'); }
  size_t shown(size_t count) const { return full_ ? count : std::min(count, kBriefItems); }
  void say_left_out(size_t count) {
    if (count == shown(count)) return;
    append(text_, "  ",
           palette_.faint(concat("and ", grouped(count - shown(count)), " more; --full lists them")), '\n');
  }

  void write_address() {
    const uint64_t address = *summary_.address;
    heading("Address " + hex_text(address));
    if (summary_.sightings.empty()) {
      text_ +=
          "  No range in the logs holds it. A log has only the ranges near a finding, and those held at "
          "exit.\n";
    }
    for (size_t i = 0; i < shown(summary_.sightings.size()); ++i) {
      const logs::Sighting& sighting = summary_.sightings[i];
      append(text_, "  in ", printable(process_text(summary_.processes[sighting.process])), ": ",
             printable(sighting_text(sighting.range, address)), '\n',
             range_sites(sighting.range, palette_, full_, "    "));
    }
    say_left_out(summary_.sightings.size());
  }

  void write_site(const logs::Site& site, size_t number) {
    const std::optional<logs::Detail> found = report_.detail(site);
    append(text_, '\n', palette_.bold(concat('#', number)), ' ',
           palette_.action(site.action, printable(concat(site.action, ' ', site.rule))), ' ',
           printable(where_text(site, found)), ": ", spread_text(summary_, site), '\n');
    if (!found) {
      text_ += "  The logs lack the first record from this site, which has its message and stack.\n";
      return;
    }
    const logs::Detail& detail = *found;
    for (const std::string& line : detail.message) append(text_, "  ", printable(line), '\n');

    if (!detail.stack.empty() || detail.earlier_failure || detail.fault) text_ += '\n';
    if (detail.fault) {
      write_other_work(detail);
      write_assert(detail);
      write_call(detail);
    } else {
      write_call(detail);
      write_other_work(detail);
    }
    write_history(detail);
    std::string when = concat("first in ", printable(process_text(summary_.processes[site.detail_process])));
    if (site.first_time != 0) append(when, " at ", time_text(site.first_time));
    if (time_text(site.last_time) != time_text(site.first_time))
      append(when, "; last logged at ", time_text(site.last_time));
    append(text_, "\n  ", palette_.faint(when), '\n');
  }

  void add_call_stack(std::string_view label, const Stack& stack, std::vector<Row>& rows) const {
    if (stack.empty()) return;
    const size_t own = own_frame(stack) - stack.data();
    const size_t end = full_ ? stack.size() : std::min(stack.size(), own + kBriefFrames);
    if (!full_ && is_python(stack.front())) {
      for (const SiteLine& line : lines_of_site(label, stack))
        rows.push_back(frame_row(line.label, line.frame, palette_, &line.frame == &stack[own]));
      for (size_t i = own + 1; i < end; ++i)
        rows.push_back(frame_row(i == own + 1 ? "  from" : "", stack[i], palette_, false));
    } else {
      // Of the vendor's frames, only the one that the user called says much.
      const size_t begin = full_ || own == 0 ? 0 : own - 1;
      for (size_t i = begin; i < end; ++i)
        rows.push_back(frame_row(i == begin ? label : "", stack[i], palette_, i == own));
    }
    if (end < stack.size()) rows.push_back({"", palette_.faint(counted(stack.size() - end, "more frame"))});
  }

  void write_call(const logs::Detail& detail) {
    const Stack native = native_part(detail.stack, full_);
    const Stack python = python_part(detail.stack);
    std::vector<Row> rows;
    add_call_stack(detail.fault ? "noticed in Python" : "in Python", python, rows);
    add_call_stack(call_label(detail), without_startup(native), rows);
    if (const auto& failure = detail.earlier_failure)
      add_stack_rows(failure->call + " failed at", failure->stack, palette_, full_, rows);
    text_ += columns(rows, "  ");
    write_source_line(python);
    write_source_line(native);
  }

  void write_assert(const logs::Detail& detail) {
    const std::optional<Frame> frame = assert_frame(detail);
    if (!frame) return;
    Row row = frame_row("asserted at", *frame, palette_, false);
    row.push_back(printable(detail.fault->assertion->condition));
    text_ += columns({row}, "  ");
  }

  // Every launch that fits is listed.
  void write_other_work(const logs::Detail& detail) {
    const std::vector<OtherWork> others = other_work(detail);
    const size_t count = detail.fitting().empty() ? shown(others.size()) : others.size();
    for (const OtherWork& other : std::span(others).first(count)) {
      const Stack& stack = other.work.stack;
      std::vector<Row> rows;
      // Work is often queued by a helper, whose callers say more.
      if (stack.empty()) {
        rows.push_back({std::string(other.label), "an unknown line"});
      } else if (others.size() > 1 || (is_python(stack.front()) && !detail.fault)) {
        add_stack_rows(other.label, stack, palette_, full_, rows);
      } else {
        const bool in_python = is_python(*own_frame(stack)) && !full_;
        add_call_stack(other.label, in_python ? python_part(stack) : without_startup(stack), rows);
      }
      rows.front().push_back(palette_.faint(printable(other.name())));
      text_ += columns(rows, "  ");
      write_source_line(stack);
    }
    if (count != others.size()) say_left_out(others.size());
  }

  void write_source_line(const Stack& stack) {
    if (const Frame* frame = own_frame(stack)) {
      for (const SourceLine& line : report_.symbolizer.source_lines(*frame, 0)) {
        append(text_, "  ", palette_.faint(concat("  ", line.number, " |")), ' ',
               printable(trimmed(line.text)), '\n');
      }
    }
  }

  void write_history(const logs::Detail& detail) {
    const std::vector<RangeGroup> groups = history(detail.ranges);
    if (!groups.empty()) text_ += '\n';
    for (size_t i = 0; i < shown(groups.size()); ++i) {
      const logs::Range& range = *groups[i].first;
      append(text_, "  ", printable(range.side), range.side.empty() ? "" : ": ",
             printable(group_text(groups[i])),
             range.live() ? "" : ", " + palette_.bad(printable(ended_verb(range))), '\n',
             range_sites(range, palette_, full_, "    "));
    }
    say_left_out(groups.size());
    if (detail.ranges_omitted != 0) {
      append(text_, "  ",
             palette_.faint("the log leaves out " + counted(detail.ranges_omitted, "more range")), '\n');
    }
  }

  void write_memory() {
    if (!summary_.shortages.empty()) heading("Out of memory, the latest first");
    for (size_t i = 0; i < shown(summary_.shortages.size()); ++i)
      text_ += shortage_lines(report_, summary_.shortages[i], palette_, full_);
    say_left_out(summary_.shortages.size());
    const std::vector<size_t> order = summary_.by_peak();
    if (!order.empty()) heading("Peak memory");
    for (size_t i = 0; i < shown(order.size()); ++i) text_ += peak_lines(report_, order[i], palette_, full_);
    say_left_out(order.size());
  }

  void write_holdings() {
    if (summary_.holdings.empty()) return;
    heading(summary_.address ? "Still held at exit" : concat("Still held at exit: ", held_text(summary_)));
    std::vector<Row> rows;
    for (size_t i = 0; i < shown(summary_.holdings.size()); ++i) {
      const auto& [held, processes] = summary_.holdings[i];
      Row row = {short_size(held.bytes), printable(holding_text(held)), processes_text(summary_, processes)};
      if (const Frame* frame = own_frame(held.made)) {
        row.push_back(printable(function_text(*frame)));
        row.push_back(palette_.place(printable(place_text(*frame, true))));
      }
      rows.push_back(std::move(row));
    }
    text_ += columns(rows, "  ");
    say_left_out(summary_.holdings.size());
  }

  void write_processes() {
    if (summary_.processes.empty()) return;
    heading("Processes");
    // Those that died come first: one of them usually took the job down.
    logs::ProcessSet order;
    for (const bool finished : {false, true}) {
      for (size_t i = 0; i < summary_.processes.size(); ++i) {
        if (summary_.processes[i].exited() == finished) order.push_back(i);
      }
    }
    std::vector<Row> rows;
    for (size_t i = 0; i < shown(order.size()); ++i) {
      const logs::Process& process = summary_.processes[order[i]];
      rows.push_back(
          {printable(process_text(process)), printable(file_name(process.program)),
           process.totals
               ? concat(fate_text(process).empty() ? "" : palette_.wary(printable(fate_text(process))) + "; ",
                        calls_text(*process.totals), "; held ", short_size(process.totals->held_bytes))
               : concat(palette_.wary("no clean exit"), ": ", fate_text(process))});
    }
    text_ += columns(rows, "  ");
    say_left_out(order.size());
    if (summary_.unfinished() > shown(order.size())) {
      order.resize(summary_.unfinished());
      append(text_, "  No clean exit: ", processes_text(summary_, order), '\n');
    }
  }

  Report& report_;
  const logs::Summary& summary_;
  const Palette& palette_;
  bool full_;
  std::string text_;
};

}  // namespace

std::string site_lines(Report& report, const Palette& palette, size_t most) {
  const logs::Summary& summary = report.summary;
  std::vector<Row> rows;
  for (size_t i = 0; i < std::min(summary.sites.size(), most); ++i) {
    const logs::Site& site = summary.sites[i];
    const logs::Calls calls = report.calls(site);
    const std::optional<Frame> source = source_frame(calls);
    const std::string suspects =
        source ? concat("the kernel ", source->function, ", at ", place_text(*source, true))
               : suspects_text(calls);
    rows.push_back(line_row(
        {concat('#', i + 1), palette.action(site.action, printable(site.action)), printable(site.rule)},
        line_to_look_at(calls), site.call,
        concat(spread_text(summary, site), suspects.empty() ? "" : "; in ", suspects), palette));
    if (calls.fitting().size() < 2) continue;
    for (const OtherWork& other : other_work(calls))
      rows.push_back(line_row({"", "", std::string(other.label)}, own_frame(other.work.stack),
                              "an unknown line", other.name(), palette));
  }
  if (summary.sites.size() > most)
    rows.push_back({"and " + counted(summary.sites.size() - most, "more site")});
  return columns(rows, "  ");
}

std::string site_text(Report& report, const logs::Site& site, size_t number, const Palette& palette,
                      bool full) {
  return TextWriter(report, palette, full).site_alone(site, number);
}

void text_report(Report& report, const Palette& palette, bool full, const TextSink& sink) {
  TextWriter(report, palette, full).write(sink);
}

}  // namespace memguard::command
