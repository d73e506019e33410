#include "tools/command/report/text_rows.h"

#include "tools/command/report/phrases.h"

namespace memguard::command {
namespace {

// What is not listed is summed up in the last line. One that grows is listed however small it still is.
std::string holder_lines(const std::vector<Holder>& holders, Size all, size_t most, const Palette& palette,
                         std::string_view indent) {
  std::vector<Row> rows;
  for (const Holder& holder : holders) {
    if (rows.size() >= most && !holder.growing) continue;
    rows.push_back(holder_row(holder, holder.growing ? palette.bad("growing") : "", palette));
    all -= std::min(all, holder.bytes);
  }
  if (all != 0 && !rows.empty()) rows.push_back({short_size(all), palette.faint("at other sites")});
  return columns(rows, indent);
}

}  // namespace

Row frame_row(std::string_view label, const Frame& frame, const Palette& palette, bool stressed) {
  const std::string function = printable(function_text(frame));
  const std::string place = printable(place_text(frame));
  const std::string_view remark = frame_remark(frame);
  return {printable(label), stressed ? palette.bold(function) : function,
          concat(is_users(frame) ? palette.place(place) : palette.faint(place),
                 remark.empty() ? "" : palette.faint(concat(" (", remark, ')')))};
}

void add_stack_rows(std::string_view label, const Stack& stack, const Palette& palette, bool full,
                    std::vector<Row>& rows) {
  if (stack.empty()) return;
  if (!full) {
    for (const SiteLine& line : lines_of_site(label, stack))
      rows.push_back(frame_row(line.label, line.frame, palette, false));
    if (const std::string call = call_written(stack); !call.empty())
      rows.back().back() += palette.faint(printable(concat(" (", call, ')')));
    return;
  }
  for (const Frame& frame : without_startup(stack)) {
    rows.push_back(frame_row(std::exchange(label, ""), frame, palette, false));
  }
}

std::string range_sites(const logs::Range& range, const Palette& palette, bool full,
                        std::string_view indent) {
  std::vector<Row> rows;
  add_stack_rows(concat(made_verb(range.kind), " at"), range.made, palette, full, rows);
  add_stack_rows(concat(ended_verb(range), " at"), range.ended, palette, full, rows);
  return columns(rows, indent);
}

Row holder_row(const Holder& holder, const std::string& remark, const Palette& palette) {
  Row row = {short_size(holder.bytes), printable(holder_text(holder)), remark};
  if (const Frame* frame = own_frame(holder.made)) {
    const std::string call = is_python(*frame) ? "" : call_written(holder.made);
    row.push_back(printable(function_text(*frame)));
    row.push_back(palette.place(printable(place_text(*frame, true))) +
                  (call.empty() ? "" : palette.faint(printable(concat(" (", call, ')')))));
  }
  return row;
}

std::string shortage_lines(Report& report, const logs::Failures& failures, const Palette& palette,
                           bool full) {
  constexpr size_t kFewHolders = 6;
  const Shortage shortage = report.shortage(failures);
  std::string text = concat("  ", printable(process_text(report.summary.processes[failures.process])), ": ",
                            printable(shortage_text(shortage, failures.count)), '\n');
  std::vector<Row> rows;
  add_stack_rows("called at", shortage.stack, palette, full, rows);
  append(text, columns(rows, "    "), "    The process held ", short_size(shortage.held), " there",
         shortage.holders.empty() ? ".\n" : ":\n",
         holder_lines(shortage.holders, shortage.held, full ? SIZE_MAX : kFewHolders, palette, "      "));
  rows.clear();
  for (const Shortage::Neighbour& other : shortage.others)
    rows.push_back({short_size(other.bytes), process_text({.pid = other.pid, .rank = other.rank}),
                    printable(file_name(other.program))});
  return rows.empty() ? text : concat(text, "    Other guarded processes held:\n", columns(rows, "      "));
}

std::string peak_lines(Report& report, size_t process, const Palette& palette, bool full) {
  constexpr size_t kFewHolders = 3;
  std::string text;
  for (const Peak& peak : report.usage(process).peaks) {
    append(text, "  ", printable(process_text(report.summary.processes[process])), ", device ", peak.device,
           ": ", short_size(peak.bytes), '\n',
           holder_lines(peak.holders, peak.bytes, full ? SIZE_MAX : kFewHolders, palette, "    "));
  }
  return text;
}

}  // namespace memguard::command
