#include "analysis/core/options/options.h"

#include <gtest/gtest.h>

#include "analysis/core/options/suppressions.h"

namespace memguard::test {
namespace {

struct Parsed {
  Complaints complaints;
  Options options;
  explicit Parsed(std::vector<const char*> environment) {
    environment.push_back(nullptr);
    options = parse_environment(environment.data(), complaints);
  }
};

TEST(Options, CaseAndSpacesDoNotMatterAndLaterRulesWin) {
  const Parsed parsed({"MEMGUARD_MODE= Strict ", "MEMGUARD_RULES=ALL = report, Overlap=FIX ,,",
                       "MEMGUARD_LOG= None", "OTHER=1"});
  EXPECT_EQ(parsed.complaints, Complaints{});
  EXPECT_EQ(parsed.options.mode, Mode::strict);
  EXPECT_EQ(parsed.options.action(Rule::overlap), Action::fix);
  EXPECT_EQ(parsed.options.action(Rule::unmapped), Action::report);
  EXPECT_EQ(parsed.options.log, "");
}

TEST(Options, StrictRefusesOnlyWhatWouldBeFixed) {
  const Options options = Parsed({"MEMGUARD_MODE=strict"}).options;
  EXPECT_EQ(options.action(Rule::sparse_span), Action::refuse);
  EXPECT_EQ(options.action(Rule::pitch_ignored), Action::report);
}

TEST(Options, FixingAllLeavesRulesWithoutARepairAtTheirDefault) {
  const Options options = Parsed({"MEMGUARD_RULES=all=fix"}).options;
  EXPECT_EQ(options.action(Rule::swapped_arguments), Action::fix);
  EXPECT_EQ(options.action(Rule::out_of_bounds), Action::refuse);
}

TEST(Options, EachMistakeGetsOneComplaintWithTheNearestSpelling) {
  const std::vector<std::pair<const char*, const char*>> mistakes = {
      {"MEMGUARD_MODE=reprot", "'report'"},
      {"MEMGUARD_VERBOSE=1", "MEMGUARD_VERBOSITY"},
      {"MEMGUARD_RULES=sparse_span=fix", "'sparse-span'"},
      {"MEMGUARD_RULES=overlap=abrot", "'abort'"},
      {"MEMGUARD_RULES=overlap", "rule=action"},
      {"MEMGUARD_RULES=unmapped=fix", "'refuse'"},
      {"MEMGUARD_EXITCODE=256", "0 to 255"},
      {"MEMGUARD_STACK_DEPTH=-1", "0 to 128"},
      {"MEMGUARD_LOG=a%q", "%p"},
      {"MEMGUARD_LOG=a%", "%p"}};
  for (const auto& mistake : mistakes) {
    const Parsed parsed({mistake.first});
    ASSERT_EQ(parsed.complaints.size(), 1U) << mistake.first;
    EXPECT_NE(parsed.complaints[0].find(mistake.second), std::string::npos) << parsed.complaints[0];
    for (const RuleInfo& rule : all_rules()) EXPECT_EQ(parsed.options.action(rule.rule), rule.default_action);
  }
}

TEST(Options, EveryStatedDefaultIsTheRealOne) {
  const Options plain;
  for (const OptionInfo& option : all_options()) {
    const Parsed parsed({(std::string(option.variable) + '=' + std::string(option.default_value)).c_str()});
    const Options& got = parsed.options;
    EXPECT_EQ(parsed.complaints, Complaints{});
    EXPECT_TRUE(got.mode == plain.mode && got.verbosity == plain.verbosity &&
                got.exit_code == plain.exit_code && got.stack_depth == plain.stack_depth &&
                got.peer == plain.peer && got.cupti == plain.cupti && got.repair == plain.repair &&
                got.table == plain.table)
        << option.variable;
  }
}

TEST(Options, LogPathsExpand) { EXPECT_EQ(expand_log_path("%h/%r.%p%%", 12, "node", 3), "node/3.12%"); }

TEST(Options, TheInnermostLauncherGivesTheRank) {
  const std::array<const char*, 4> environment = {"SLURM_PROCID=0", "RANK=captain", "OMPI_COMM_WORLD_RANK=5",
                                                  nullptr};
  EXPECT_EQ(launcher_rank(environment.data()), 5);
}

bool suppresses(std::string_view file, Rule rule = Rule::overlap) {
  const Stack stack = {
      {.module = "/opt/lib/libsolver.so.2", .function = "grid::shift(int)::{lambda()#1}::operator[](long)"}};
  Complaints complaints;
  return Suppressions::parse(file, "file", complaints).matches(rule, stack);
}

TEST(Suppressions, PatternsMatchFunctionsAndModules) {
  for (const char* line : {"overlap:grid::shift", "all:libsolver", "*:^libsolver.so.2$",
                           "overlap:grid*operator[]", "overlap:{lambda()#1}"}) {
    EXPECT_TRUE(suppresses(line)) << line;
  }
  for (const char* line :
       {"unmapped:grid", "overlap:^shift", "overlap:shift$", "overlap:Grid", "#overlap:grid", "overlap:"}) {
    EXPECT_FALSE(suppresses(line)) << line;
  }
}

TEST(Suppressions, FilesWorkAsEditorsSaveThem) {
  using namespace std::string_view_literals;
  EXPECT_TRUE(suppresses("\xef\xbb\xbf OverLap : grid  # known\r\n"));
  EXPECT_TRUE(suppresses("# old Mac\roverlap:grid\r"));
  EXPECT_TRUE(suppresses("\xff\xfe*\0:\0g\0r\0i\0d\0\r\0\n\0"sv));
  EXPECT_TRUE(suppresses("\xfe\xff\0*\0:\0g\0r\0i\0d"sv));
}

TEST(Suppressions, ABadLineIsNamedByNumber) {
  Complaints complaints;
  const Suppressions parsed = Suppressions::parse("\r\noverlop:a\r\nunmapped:b\r\nc", "file", complaints);
  EXPECT_EQ(complaints, (Complaints{"file, line 2: 'overlop' is not a rule; did you mean 'overlap'?",
                                    "file, line 4: 'c' is not of the form rule:pattern."}));
  EXPECT_TRUE(parsed.covers(Rule::unmapped));
  EXPECT_FALSE(parsed.covers(Rule::overlap));
}

}  // namespace
}  // namespace memguard::test
