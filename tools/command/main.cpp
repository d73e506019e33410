// The command line. Help, the man page and the completions all derive from what is declared here.
#include <CLI/CLI.hpp>

#include "analysis/core/options/options.h"
#include "analysis/core/text/text.h"
#include "tools/command/commands.h"
#include "tools/command/reference.h"

namespace memguard::command {
namespace {

using Words = std::vector<std::string>;

Words words(std::span<const std::string_view> views) { return {views.begin(), views.end()}; }

// Help that wraps, with each option's text under its name.
class HelpFormatter : public CLI::Formatter {
 public:
  std::string make_option(const CLI::Option* option, bool positional) const override {
    const std::string name = positional ? option->get_name(true) : option->get_name(false, true);
    const bool has_value = !positional && option->get_items_expected_max() != 0;
    return concat("  ", name, has_value ? ' ' + option->get_type_name() : "", '\n',
                  wrapped(option->get_description(), "        "));
  }
};

// Declares a subcommand to CLI11, and describes it for the man page and the completions.
class Subcommand {
 public:
  Subcommand(CLI::App& app, Commands& commands, CommandInfo about)
      : parser_(app.add_subcommand(about.name, about.summary)),
        about_(commands.emplace_back(std::move(about))) {
    parser_->footer(wrapped(about_.details, ""));
  }

  CLI::App* parser() const { return parser_; }

  template <typename Value>
  CLI::Option* positional(Value& value, FlagInfo flag) {
    about_.positional = std::move(flag);
    return parser_->add_option(about_.positional.placeholder, value, about_.positional.help);
  }

  template <typename Value>
  CLI::Option* option(Value& value, FlagInfo about) {
    const FlagInfo& flag = about_.flags.emplace_back(std::move(about));
    const std::string names =
        concat(flag.letter.empty() ? "" : concat('-', flag.letter, ','), "--", flag.name);
    if constexpr (std::is_same_v<Value, bool>) {
      return parser_->add_flag(names, value, flag.help);
    } else {
      // One value each time, so that `--rule a LOG` leaves LOG alone.
      return parser_->add_option(names, value, flag.help)
          ->type_name(flag.placeholder)
          ->allow_extra_args(false);
    }
  }

  void colour(std::string& value) {
    option(value, {"color",
                   "",
                   "auto|always|never",
                   "`auto`, the default, colours a terminal unless NO_COLOR is set.",
                   {"auto", "always", "never"}});
  }
  void format(std::string& value) {
    option(value, {"format", "f", "text|json", "By default, text.", {"text", "json"}});
  }
  void binaries(Words& value) {
    option(value, {"binaries", "", "DIR",
                   "A folder with copies of the binaries that ran, or with their debug files. Only a file "
                   "with the right build id is used."});
  }

 private:
  CLI::App* parser_;
  CommandInfo& about_;  // valid until the next subcommand is declared
};

class CommandLine {
 public:
  CommandLine() {
    app_.formatter(std::make_shared<HelpFormatter>());
    app_.get_formatter()->column_width(14);
    app_.set_version_flag("--version", "memguard " MEMGUARD_VERSION, "Print the version and exit");
    app_.require_subcommand(0, 1);
    app_.footer(
        "To begin:\n  memguard run -- python train.py               races, bad copies, and the launch behind "
        "an error\n"
        "  memguard run --level deep -- python test.py   also every access of every kernel\n"
        "  memguard report                               the whole story, from the logs in this folder\n\n"
        "`memguard SUBCOMMAND --help` tells more.");
    declare_run();
    declare_report();
    declare_inspect();
    declare_metrics();
    declare_explain();
    declare_doctor();
    app_.add_subcommand("probe")->group("");
    app_.add_subcommand("generate", "Print rules, options, man, bash, zsh or fish")
        ->group("")
        ->add_option("PAGE", page_)
        ->required();
  }

  int execute(Words arguments) {
    if (arguments.size() <= 2 && !arguments.empty() && arguments[0] == "help") {
      arguments.erase(arguments.begin());
      arguments.emplace_back("--help");
    }
    check_subcommand(arguments);
    if (!arguments.empty() && arguments[0] == "run") split_off_program(arguments);
    const std::string name = arguments.empty() ? "" : arguments[0];
    try {
      std::reverse(arguments.begin(), arguments.end());
      app_.parse(arguments);
    } catch (const CLI::ParseError& error) {
      if (error.get_exit_code() == 0) return app_.exit(error);
      throw Error(
          concat(error.what(), ". See `memguard ", name.starts_with('-') ? "" : name + ' ', "--help`."));
    }
    report_.colour = run_.colour = inspect_.colour = colour();
    if (name == "run" && run_.command.empty())
      throw Error("name the program: memguard run [options] -- PROGRAM ...");
    if (name == "run") return run(run_);
    if (name == "report") return report(report_);
    inspect_.as_json = chosen("--format", format_, {"text", "json"}) == "json";
    if (name == "metrics") return metrics(output_);
    if (name == "inspect") return inspect(inspect_);
    if (name == "explain") return explain(joined(symptom_, " "), colour());
    if (name == "doctor") return doctor(inspect_.as_json, colour());
    if (name == "probe") return probe_driver();
    if (name == "generate") {
      write_output(generated());
      return kExitClean;
    }
    std::fputs(app_.help().c_str(), stderr);
    return kExitTrouble;
  }

 private:
  void declare_run() {
    Subcommand command(
        app_, commands_,
        {"run", "Run a program under memguard, and sum up what was found",
         "The program gets this command's signals, and its exit status becomes this command's; 2 means a "
         "bad option, and 126 or 127 that it could not be started. Without --log, the log goes to the "
         "current folder, and is removed if it has nothing to tell."});
    command.positional(run_.command,
                       {.placeholder = "PROGRAM", .help = "The program and its arguments, best after `--`."});
    for (const OptionInfo& option : all_options()) {
      const std::string variable(option.variable);
      const bool has_choices = option.values.find('|') != std::string_view::npos;
      command.option(run_.values[variable], {std::string(option.flag), "", std::string(option.values),
                                             concat(option.help, " Sets ", variable,
                                                    option.default_value.empty() ? "" : "; the default is ",
                                                    option.default_value, '.'),
                                             has_choices ? words(split(option.values, '|')) : Words{}});
    }
    command.colour(colour_);
  }

  void declare_report() {
    Subcommand command(
        app_, commands_,
        {"report", "Group the findings of logs by site, and show their source lines",
         "The exit status is 0 if the logs hold no finding that passes the filters, 1 if they do, and 2 "
         "if a log cannot be read."});
    command.positional(
        report_.paths,
        {.placeholder = "LOG",
         .help = "Files, plain or gzipped and with any other output mixed in; folders to search; or `-` for "
                 "standard input. By default, piped input or else the current folder."});
    command.option(report_.format, {"format",
                                    "f",
                                    "text|json|sarif|html",
                                    "By default, the extension of --output, or else text.",
                                    {"text", "json", "sarif", "html"}});
    command.option(report_.output, {"output", "o", "FILE", "Write the report to this file."});
    command.option(report_.rules, {"rule", "", "RULE,...", "Keep only these rules.", words(rule_names())})
        ->delimiter(',');
    command
        .option(report_.actions,
                {"action", "", "ACTION,...", "Keep only findings that were fixed, refused or reported.",
                 words(kOutcomeNames)})
        ->delimiter(',');
    command.option(report_.ranks, {"rank", "", "RANK,...", "Keep only these ranks, as in 0,4-7."})
        ->delimiter(',');
    command.option(report_.address,
                   {"address", "", "HEX",
                    "Tell which ranges held this address, and keep only the findings that concern it."});
    command.binaries(report_.binaries);
    command.option(
        report_.source_root,
        {"source-root", "", "DIR", "SARIF paths are relative to this folder; by default the current one."});
    command.option(
        report_.follow,
        {"follow", "", "", "Keep reading, and show each site and failed allocation as it is logged."});
    command.option(report_.full, {"full", "", "", "In text, show every frame, range and process."});
    command.colour(colour_);
  }

  void declare_inspect() {
    Subcommand command(
        app_, commands_,
        {"inspect", "Show who holds the memory of a running or killed process, and its address map",
         "It reads the process's table in shared memory, and never stops or slows the process. The exit "
         "status is 2 if there is no such table, or nothing in it can be read."});
    command.positional(
        inspect_.target,
        {.placeholder = "PID", .help = "A pid, or a table's name. Without it, the tables are listed."});
    command
        .option(inspect_.address,
                {"address", "", "HEX", "Show only the ranges that hold, or held, this address."})
        ->needs("PID");
    command.option(inspect_.holders_only, {"holders", "", "", "Show only the holders."})
        ->needs("PID")
        ->excludes("--address");
    command
        .option(
            inspect_.watch,
            {"watch", "", "", "Show the holders again and again, with their growth, until the process ends."})
        ->needs("PID")
        ->excludes("--address");
    command.option(inspect_.interval, {"interval", "", "SECONDS", "The pause for --watch; by default 2."})
        ->needs("--watch");
    command.format(format_);
    command.binaries(inspect_.binaries);
    command.option(inspect_.full, {"full", "", "", "Show every range, and every frame of its stacks."});
    command.colour(colour_);
  }

  void declare_metrics() {
    Subcommand command(
        app_, commands_,
        {"metrics", "Print the memory, calls and findings of your running processes, for Prometheus",
         "It reads their tables in shared memory, and never stops or slows them."});
    command.option(output_, {"output", "o", "FILE",
                             "Replace this file in one step, as node_exporter's textfile collector needs."});
  }

  void declare_explain() {
    Subcommand command(
        app_, commands_,
        {"explain", "Say what an error, a symptom or a rule means, and what to do",
         "Each finding names its rule. An error or a symptom, such as `700`, `cudaErrorIllegalAddress`, "
         "`device-side assert`, `nan` or `out of memory`, leads to the rules and commands for it."});
    command.positional(
        symptom_,
        {.placeholder = "RULE", .help = "Without it, the rules are listed.", .choices = words(rule_names())});
    command.colour(colour_);
  }

  void declare_doctor() {
    Subcommand command(app_, commands_,
                       {"doctor", "Check this machine, and prove with one repair that memguard attaches",
                        "It checks the options, the log path, shared memory, the library, the driver, the "
                        "Sanitizer API, CUPTI and HIP. The exit status is 1 if a check failed."});
    command.format(format_);
    command.colour(colour_);
  }

  void check_subcommand(const Words& arguments) const {
    if (arguments.empty() || arguments[0].starts_with('-') || arguments[0] == "probe" ||
        arguments[0] == "generate")
      return;
    std::vector<std::string_view> names;
    names.reserve(commands_.size());
    for (const CommandInfo& command : commands_) names.push_back(command.name);
    if (std::find(names.begin(), names.end(), arguments[0]) != names.end()) return;
    const bool is_path = arguments[0].find('/') != std::string::npos;
    throw Error(concat(
        "there is no subcommand '", arguments[0], "'; did you mean '",
        is_path ? "run -- " + arguments[0] : std::string(nearest_spelling(arguments[0], names)), "'?"));
  }

  // The program's arguments must reach it untouched, and CLI11 would take `[a,b]` for a list. Every option
  // of `run` has one value, except that a switch such as --cupti may stand alone.
  void split_off_program(Words& arguments) {
    auto word = arguments.begin() + 1;
    for (; word != arguments.end() && word->starts_with('-') && *word != "--"; ++word) {
      const bool has_next = word + 1 != arguments.end();
      const bool is_switch =
          std::any_of(all_options().begin(), all_options().end(), [&](const OptionInfo& option) {
            return option.values == "0|1" && *word == concat("--", option.flag);
          });
      if (is_switch && !(has_next && (word[1] == "0" || word[1] == "1"))) *word += "=1";
      if (has_next && word->find('=') == std::string::npos && word[1] != "--") ++word;
    }
    run_.command.assign(word + (word != arguments.end() && *word == "--" ? 1 : 0), arguments.end());
    arguments.erase(word, arguments.end());
  }

  Colour colour() const {
    if (colour_ != "auto" && colour_ != "always" && colour_ != "never")
      throw Error(concat("--color: '", colour_, "' is not auto, always or never."));
    return colour_ == "auto" ? Colour::kAuto : colour_ == "always" ? Colour::kAlways : Colour::kNever;
  }

  std::string generated() const {
    if (page_ == "rules") return rules_page();
    if (page_ == "options") return options_page();
    if (page_ == "man") return man_page(commands_);
    if (page_ == "bash") return bash_completion(commands_);
    if (page_ == "zsh") return zsh_completion(commands_);
    if (page_ == "fish") return fish_completion(commands_);
    throw Error(concat("cannot generate '", page_, "'; choose rules, options, man, bash, zsh or fish."));
  }

  CLI::App app_{
      "memguard finds, repairs and explains GPU memory faults and stream races in CUDA and HIP programs.",
      "memguard"};
  Commands commands_;
  RunArguments run_;
  ReportArguments report_;
  InspectArguments inspect_;
  Words symptom_;
  std::string page_;
  std::string output_;
  std::string format_ = "text";
  std::string colour_ = "auto";
};

}  // namespace
}  // namespace memguard::command

int main(int count, char** arguments) {
  try {
    return memguard::command::CommandLine().execute({arguments + 1, arguments + count});
  } catch (const std::exception& error) {
    memguard::command::complain(error.what());
    return memguard::command::kExitTrouble;
  }
}
