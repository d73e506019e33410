#include "tools/command/html/page.h"

#include <algorithm>

#include "analysis/core/rules.h"
#include "analysis/core/text/text.h"
#include "tools/command/html/drawings.h"
#include "tools/command/html/escape.h"
#include "tools/command/report/blamed_work.h"
#include "tools/command/report/phrases.h"

namespace memguard::command {
namespace {

constexpr std::string_view kPageStyle =
#include "page.css.inc"
    ;

// A browser slows to a halt long before a report runs out of sites.
constexpr size_t kMostSections = 500;
constexpr size_t kMostTableRows = 4096;
constexpr size_t kOpenRows = 8;
constexpr size_t kMostShortages = 8;
constexpr size_t kMostPlots = 8;

std::string_view tone(std::string_view action) {
  return action == "fixed" ? "fixed" : action == "refused" ? "refused" : "reported";
}
std::string badge(std::string_view action) {
  return concat("<span class=\"badge ", tone(action), "\">", escaped(action), "</span>");
}

// The rule table marks code with backticks.
std::string prose(std::string_view text) {
  std::string html;
  bool code = false;
  for (const std::string_view part : split(text, '`')) {
    html += code ? concat("<code>", escaped(part), "</code>") : escaped(part);
    code = !code;
  }
  return html;
}

std::string frame_html(const Frame& frame, bool brief) {
  const std::string_view remark = frame_remark(frame);
  return concat("<span class=\"place\" title=\"", escaped(concat(frame.function, ' ', place_text(frame))),
                "\">", escaped(function_text(frame)), frame.function.empty() ? "" : " &nbsp;",
                "<span class=\"soft\">", escaped(place_text(frame, brief)), "</span></span>",
                remark.empty()
                    ? ""
                    : concat(" <span class=\"", frame.resolution == Resolution::kChanged ? "changed" : "soft",
                             "\">(", remark, ")</span>"));
}

std::string own_frame_html(const Stack& stack) {
  std::string html;
  for (const SiteLine& line : lines_of_site("", stack))
    append(html, line.label, html.empty() ? "" : " ", frame_html(line.frame, true));
  return html;
}

std::string stack_html(const Stack& stack) {
  std::string html = "<ol class=\"stack\" start=\"0\">";
  const std::span<const Frame> frames = frames_of_site(stack);
  for (const Frame& frame : without_startup({frames.begin(), frames.end()})) {
    append(html, is_users(frame) ? "<li class=\"own\">" : "<li>", frame_html(frame, false), "</li>");
  }
  return html + "</ol>";
}

// The user's own frame, which opens to the whole stack.
std::string event_html(std::string_view label, const Stack& stack) {
  if (stack.empty()) return {};
  return concat("<details><summary><b>", escaped(label), "</b> ", own_frame_html(stack), "</summary>",
                stack_html(stack), "</details>");
}

std::string range_item(const logs::Range& range, std::string_view title) {
  return concat(range.live() ? "<li>" : "<li class=\"over\">", title,
                event_html(concat(made_verb(range.kind), " at"), range.made),
                event_html(concat(ended_verb(range), " at"), range.ended), "</li>\n");
}

std::string source_html(Symbolizer& symbolizer, const Frame& frame) {
  std::string html;
  for (const SourceLine& line : symbolizer.source_lines(frame, 2)) {
    append(html, line.number == frame.line ? "<span class=\"here\">" : "<span>", "<i>", line.number, "</i>",
           escaped(line.text), "</span>");
  }
  return html.empty() ? html : "<pre>" + html + "</pre>";
}

// The terminal's picture of one end; the page draws its own.
bool is_text_picture(std::string_view line) {
  return (line.starts_with("source  ") || line.starts_with("destination  ")) &&
         line.find('[') != std::string_view::npos;
}

class PageWriter {
 public:
  explicit PageWriter(Report& report) : report_(report), summary_(report.summary) {
    // The header counts the notes, and some come from resolving the sites.
    for (size_t i = 0; i < std::min(summary_.sites.size(), kMostTableRows); ++i)
      report.detail(summary_.sites[i]);
    for (size_t i = 0; i < std::min(summary_.shortages.size(), kMostShortages); ++i)
      report.shortage(summary_.shortages[i]);
    for (size_t i = 0; i < std::min(by_peak_.size(), kMostPlots); ++i) report.usage(by_peak_[i]);
    notes_ = report.notes();
  }

  void write(const TextSink& sink) {
    append(
        html_, R"(<!DOCTYPE html><html lang="en"><head><meta charset="utf-8">)",
        R"(<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">)",
        R"(<meta name="viewport" content="width=device-width, initial-scale=1"><title>memguard: )",
        headline(summary_), "</title><style>", kPageStyle, "</style></head><body>", kDrawingPatterns, '\n');
    write_header();
    if (summary_.address) write_address();
    if (summary_.sites.size() > 1) write_overview();
    for (size_t i = 0; i < std::min(summary_.sites.size(), kMostSections); ++i) {
      write_site(summary_.sites[i], i + 1);
      sink(std::exchange(html_, {}));
    }
    write_shortages();
    write_usage();
    write_holdings();
    write_processes();
    write_notes();
    append(html_, "<footer>memguard " MEMGUARD_VERSION ", from ", counted(report_.inputs.size(), "log"),
           "</footer></body></html>\n");
    sink(html_);
  }

 private:
  void write_header() {
    append(html_, "<header><h1><span class=\"soft\">memguard:</span> ", headline(summary_), "</h1>");
    if (!summary_.processes.empty()) {
      const logs::Process& first =
          *std::ranges::min_element(summary_.processes, {}, &logs::Process::first_time);
      append(html_, "<p class=\"soft\"><code>", escaped(file_name(first.program)), "</code>",
             first.program.empty() ? "" : ", ", "first record at ", time_text(first.first_time));
      logs::ProcessSet unfinished;
      for (size_t i = 0; i < summary_.processes.size(); ++i) {
        if (!summary_.processes[i].exited()) unfinished.push_back(i);
      }
      if (!unfinished.empty())
        append(html_, ". <a class=\"gone\" href=\"#processes\">No clean exit: ",
               processes_text(summary_, unfinished), "</a>");
      if (!notes_.empty() || !summary_.warnings.empty()) {
        append(html_, ". <a href=\"#notes\">", counted(notes_.size() + summary_.warnings.size(), "note"),
               "</a>");
      }
      html_ += "</p>";
    }
    html_ += "</header>\n";
  }

  // A table with the rows that `row` gives; one that is long starts closed.
  template <typename MakeRow>
  void write_table(std::string_view head, size_t count, std::string_view closed_title, MakeRow row) {
    const bool closed = count > kOpenRows && !closed_title.empty();
    if (closed) append(html_, "<details class=\"more\"><summary>", closed_title, "</summary>");
    append(html_, "<div class=\"scroll\"><table><tr>", head, "</tr>");
    for (size_t i = 0; i < std::min(count, kMostTableRows); ++i) append(html_, "<tr>", row(i), "</tr>\n");
    html_ += "</table></div>";
    if (count > kMostTableRows)
      append(html_, "<p class=\"soft\">", grouped(count - kMostTableRows),
             " more are in the JSON report.</p>");
    if (closed) html_ += "</details>";
  }

  void write_address() {
    append(html_, "<section><h2>Address <code>", hex_text(*summary_.address), "</code></h2>");
    if (summary_.sightings.empty()) html_ += "<p>No range in the logs holds it.</p>";
    html_ += "<ul class=\"history\">";
    for (const logs::Sighting& sighting : summary_.sightings) {
      html_ +=
          range_item(sighting.range, escaped(concat("In ", process_text(summary_.processes[sighting.process]),
                                                    ": ", sighting_text(sighting.range, *summary_.address))));
    }
    html_ += "</ul></section>\n";
  }

  void write_overview() {
    html_ += "<section><h2>Sites <span class=\"soft\">worst first</span></h2>";
    write_table(
        R"(<th>#</th><th>Action</th><th>Rule</th><th>Where</th><th>Who</th><th class="number">Times</th>)",
        summary_.sites.size(), "", [&](size_t i) {
          const logs::Site& site = summary_.sites[i];
          const logs::Calls calls = report_.calls(site);
          const Frame* frame = line_to_look_at(calls);
          const std::string suspects = suspects_text(calls);
          return concat("<td class=\"soft tight\">", i + 1, "</td><td>", badge(site.action),
                        "</td><td class=\"tight\">",
                        i < kMostSections
                            ? concat("<a href=\"#site-", i + 1, "\">", escaped(site.rule), "</a>")
                            : escaped(site.rule),
                        "</td><td>", frame != nullptr ? frame_html(*frame, true) : escaped(site.call),
                        suspects.empty() ? "" : ", in ", escaped(suspects), "</td><td>",
                        processes_text(summary_, site.processes), "</td><td class=\"number\">",
                        grouped(site.count), "</td>");
        });
    if (summary_.sites.size() > kMostSections)
      append(html_, "<p class=\"soft\">The first ", kMostSections, " are drawn; filter to see others.</p>");
    html_ += "</section>\n";
  }

  // A square for each process, so that a pattern among the ranks shows.
  template <typename IsHit>
  void write_squares(IsHit is_hit) {
    constexpr size_t kMostSquares = 1024;
    if (summary_.processes.size() < 3 || summary_.processes.size() > kMostSquares) return;
    html_ += "<div class=\"ranks\">";
    for (size_t i = 0; i < summary_.processes.size(); ++i) {
      append(html_, "<i", is_hit(i) ? " class=\"hit\"" : "", " title=\"",
             escaped(process_text(summary_.processes[i])), "\"></i>");
    }
    html_ += "</div>";
  }

  void write_site(const logs::Site& site, size_t number) {
    const std::optional<logs::Detail> detail = report_.detail(site);
    append(html_, "<section class=\"finding ", tone(site.action), "\" id=\"site-", number,
           "\"><div class=\"title\"><h2>", badge(site.action), ' ', escaped(site.rule),
           " <span class=\"soft\">", escaped(where_text(site, detail)), "</span></h2><span class=\"soft\">",
           spread_text(summary_, site), "</span></div>");
    write_squares([&](size_t process) { return std::ranges::binary_search(site.processes, process); });
    if (detail) {
      write_detail(site, *detail);
    } else {
      html_ += "<p>The logs lack the first record from this site, which has its message and stack.</p>";
    }
    if (const std::optional<Rule> rule = rule_named(site.rule)) {
      const RuleInfo& about = info(*rule);
      append(html_, "<details class=\"more\"><summary>About ", about.name, "</summary><p>",
             prose(about.meaning), ' ', prose(about.cause), "</p><pre>");
      for (const std::string_view line : split(about.example, '\n'))
        append(html_, "<span>", escaped(line), "</span>");
      append(html_, "</pre><p>To fix the program, ", prose(about.advice), ".</p></details>");
    }
    html_ += "</section>\n";
  }

  void write_detail(const logs::Site& site, const logs::Detail& detail) {
    html_ += "<div class=\"message\">";
    for (const std::string& line : detail.message) {
      if (!is_text_picture(line)) append(html_, "<p>", escaped(line), "</p>");
    }
    append(html_, "</div>", detail.race ? race_drawing(*detail.race, site.action == "fixed") : "",
           copy_drawings(detail));
    if (detail.fault) write_launches(detail);
    write_call(detail);

    const std::vector<RangeGroup> groups = history(detail.ranges);
    if (!groups.empty()) html_ += "<h3>History of the memory</h3><ul class=\"history\">";
    for (const RangeGroup& group : groups) {
      const logs::Range& range = *group.first;
      html_ += range_item(
          range,
          concat(
              escaped(group_text(group)),
              range.live() ? "" : concat(", <span class=\"gone\">", escaped(ended_verb(range)), "</span>"),
              range.side.empty() ? "" : concat(" <span class=\"soft\">(", escaped(range.side), ")</span>")));
    }
    if (!groups.empty()) html_ += "</ul>";
    append(html_, "<p class=\"soft first\">First in ",
           escaped(process_text(summary_.processes[site.detail_process])), " at ", time_text(site.first_time),
           ".</p>");
    write_pieces(detail);
  }

  void write_event(std::string_view label, const Stack& stack) {
    if (!stack.empty())
      append(html_, event_html(label, stack), source_html(report_.symbolizer, *own_frame(stack)));
  }

  void write_other_work(const std::vector<OtherWork>& others) {
    for (const OtherWork& other : others) {
      append(html_, "<p class=\"other\">", escaped(other.text()), "</p>");
      write_event(other.label, other.work.stack);
    }
  }

  void write_launches(const logs::Detail& detail) {
    const std::vector<OtherWork> launches = other_work(detail);
    const size_t fitting = detail.fitting().size();
    if (!launches.empty()) {
      append(html_, "<h3>",
             fitting == 0   ? "The launches in flight"
             : fitting == 1 ? "The launch"
                            : "The launches that fit",
             "</h3>");
    }
    write_other_work(launches);
    if (const std::optional<Frame> frame = assert_frame(detail)) {
      append(html_, "<p><b>asserted at</b> ", frame_html(*frame, false), ": <code>",
             escaped(detail.fault->assertion->condition), "</code></p>");
    }
  }

  void write_call(const logs::Detail& detail) {
    html_ += detail.fault ? "<h3>The call that noticed</h3>" : "<h3>The call</h3>";
    write_event("in Python", python_part(detail.stack));
    write_event(call_label(detail), native_part(detail.stack));
    if (detail.earlier_failure)
      html_ += event_html(detail.earlier_failure->call + " failed at", detail.earlier_failure->stack);
    if (!detail.fault) write_other_work(other_work(detail));
  }

  void write_pieces(const logs::Detail& detail) {
    if (detail.pieces.empty()) return;
    append(html_, "<details class=\"more\"><summary>",
           detail.piece_count > detail.pieces.size() ? concat("The first ", detail.pieces.size(), " of ")
                                                     : "The ",
           counted(detail.piece_count, "piece"), " sent</summary>");
    const auto address = [](const std::optional<uint64_t>& first) {
      return first ? concat("<code>", hex_text(*first), "</code>") : "&ndash;";
    };
    write_table("<th>#</th><th>Step</th><th>Width, rows, slices</th><th>From</th><th>To</th>",
                detail.pieces.size(), "", [&](size_t i) {
                  const logs::Piece& piece = detail.pieces[i];
                  return concat("<td>", i + 1, "</td><td>", escaped(piece.step), "</td><td>",
                                size_text(piece.shape.width), " &times; ", piece.shape.height, " &times; ",
                                piece.shape.depth, "</td><td>", address(piece.source), "</td><td>",
                                address(piece.destination), "</td>");
                });
    html_ += "</details>";
  }

  // With `in_plot`, each has the colour of its band.
  void write_holders(const std::vector<Holder>& holders, bool in_plot = false) {
    if (holders.empty()) return;
    write_table(concat(in_plot ? R"(<th></th><th class="number">At most)" : R"(<th class="number">Size)",
                       "</th><th>What</th><th>Made at</th>"),
                std::min(holders.size(), in_plot ? kBandColours : SIZE_MAX), "", [&](size_t i) {
                  const Holder& holder = holders[i];
                  return concat(
                      in_plot ? concat("<td><i class=\"band band", i, "\"></i></td>") : "",
                      "<td class=\"number\">", short_size(holder.bytes), "</td><td>",
                      escaped(holder_text(holder)), in_plot ? " on " + device_text(holder.device) : "",
                      holder.growing ? ", <b class=\"gone\">growing</b>" : "", "</td><td>",
                      holder.made.empty() ? "" : frame_html(*own_frame(holder.made), true), "</td>");
                });
  }

  void say_left_out(size_t count, size_t shown) {
    if (count > shown)
      append(html_, "<p class=\"soft\">", grouped(count - shown),
             " more are in the JSON report; filter by rank to see them here.</p>");
  }

  void write_shortages() {
    for (size_t i = 0; i < std::min(summary_.shortages.size(), kMostShortages); ++i) {
      const logs::Failures& failures = summary_.shortages[i];
      const Shortage shortage = report_.shortage(failures);
      append(html_,
             "<section class=\"shortage\"><div class=\"title\"><h2>Out of memory</h2><span class=\"soft\">",
             escaped(process_text(summary_.processes[failures.process])), "</span></div><p>",
             escaped(shortage_text(shortage, failures.count)), ".</p>",
             event_html("called at", shortage.stack), "<h3>The process held ", short_size(shortage.held),
             " there</h3>");
      write_holders(shortage.holders);
      if (!shortage.others.empty()) html_ += "<h3>Other guarded processes</h3>";
      for (const Shortage::Neighbour& other : shortage.others)
        append(html_, "<p>", short_size(other.bytes), " in ",
               process_text({.pid = other.pid, .rank = other.rank}), ", <code>",
               escaped(file_name(other.program)), "</code></p>");
      html_ += "</section>\n";
    }
    say_left_out(summary_.shortages.size(), kMostShortages);
  }

  void write_usage() {
    for (size_t i = 0; i < std::min(by_peak_.size(), kMostPlots); ++i) {
      const logs::Process& process = summary_.processes[by_peak_[i]];
      const Usage usage = report_.usage(by_peak_[i]);
      append(html_,
             "<section class=\"usage\"><div class=\"title\"><h2>Memory over time</h2><span class=\"soft\">",
             escaped(process_text(process)), "</span></div>", memory_plot(usage.timeline, process.peak));
      write_holders(usage.timeline.sites, true);
      for (const Peak& peak : usage.peaks) {
        append(html_, "<details class=\"more\"><summary>Device ", peak.device, " peaked at ",
               short_size(peak.bytes), ", at ", time_text(peak.time), "</summary>");
        write_holders(peak.holders);
        html_ += "</details>";
      }
      html_ += "</section>\n";
    }
    say_left_out(by_peak_.size(), kMostPlots);
  }

  void write_holdings() {
    if (summary_.holdings.empty()) return;
    append(html_, "<section><h2>Still held at exit <span class=\"soft\">", held_text(summary_),
           "</span></h2>");
    write_table(R"(<th class="number">Size</th><th>What</th><th>Made at</th><th>Who</th>)",
                summary_.holdings.size(), counted(summary_.holdings.size(), "site"), [&](size_t i) {
                  const logs::Holding& holding = summary_.holdings[i];
                  return concat("<td class=\"number\">", short_size(holding.held.bytes), "</td><td>",
                                escaped(holding_text(holding.held)), "</td><td>",
                                own_frame_html(holding.held.made), "</td><td>",
                                processes_text(summary_, holding.processes), "</td>");
                });
    html_ += "</section>\n";
  }

  void write_processes() {
    if (summary_.processes.empty()) return;
    const auto has_failed = [](const logs::Process& process) { return !fate_text(process).empty(); };
    const size_t failed = std::ranges::count_if(summary_.processes, has_failed);
    append(html_, R"(<section id="processes" class="refused"><h2>Processes <span class="soft">)",
           failed == 0 ? "each exited cleanly" : grouped(failed) + " without a clean exit", "</span></h2>");
    if (failed != 0) write_squares([&](size_t process) { return has_failed(summary_.processes[process]); });
    write_table(
        R"(<th>Process</th><th>Program</th><th>Mode</th><th>Calls</th><th class="number">Held at exit</th>)",
        summary_.processes.size(), counted(summary_.processes.size(), "process", "processes"), [&](size_t i) {
          const logs::Process& process = summary_.processes[i];
          return concat(
              "<td>", escaped(process_text(process)), "</td><td><code>", escaped(file_name(process.program)),
              "</code></td><td class=\"tight\">", escaped(process.mode), "</td>",
              process.totals ? concat("<td>",
                                      !has_failed(process) ? ""
                                                           : concat("<span class=\"gone\">",
                                                                    escaped(fate_text(process)), "</span>; "),
                                      calls_text(*process.totals), "</td><td class=\"number\">",
                                      short_size(process.totals->held_bytes), "</td>")
                             : R"(<td colspan="2" class="gone">killed, crashed or still running</td>)");
        });
    html_ += "</section>\n";
  }

  void write_notes() {
    if (notes_.empty() && summary_.warnings.empty()) return;
    html_ += "<section id=\"notes\"><h2>Notes</h2><ul>";
    for (const logs::Warning& warning : summary_.warnings) {
      append(html_, "<li>Warning from ", processes_text(summary_, warning.processes), ": ",
             escaped(warning.message), "</li>");
    }
    for (const std::string& note : notes_) append(html_, "<li>", escaped(note), "</li>");
    html_ += "</ul></section>\n";
  }

  Report& report_;
  const logs::Summary& summary_;
  const std::vector<size_t> by_peak_ = summary_.by_peak();
  std::vector<std::string> notes_;
  std::string html_;
};

}  // namespace

void html_report(Report& report, const TextSink& sink) { PageWriter(report).write(sink); }

}  // namespace memguard::command
