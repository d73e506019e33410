// Seeded properties of the log reader. test_command_reading.py has the cases that people bring.
#include <gtest/gtest.h>

#include <random>

#include "analysis/explain/log_records.h"
#include "analysis/logs/lines.h"
#include "analysis/logs/reader.h"
#include "tests/command/text_source.h"

namespace memguard::logs {
namespace {

using test::gzipped;
using test::TextSource;

std::string finding(int run, int site, const std::string& more = "") {
  return R"({"v":1,"type":"finding","run":")" + std::to_string(run) +
         R"(","rule":"overlap","action":"fixed","call":"cuMemcpy","site":)" + std::to_string(site) + more +
         "}\n";
}

std::string stack(int offset) {
  return R"(,"stack":[{"module":"/app","build_id":"ab","offset":"0x)" + std::to_string(offset) + "\"}]";
}

std::pair<Summary, Input> read(std::string_view text, size_t piece = SIZE_MAX) {
  Summarizer summarizer;
  LogReader reader(summarizer);
  reader.read(TextSource(text, piece), "log");
  return {std::move(summarizer).finish(), reader.inputs().front()};
}

TEST(Lines, AreTheSameHoweverTheBytesArrive) {
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    std::vector<std::string> expected;
    std::string text;
    for (size_t count = random() % 8; count > 0; --count) {
      expected.emplace_back(random() % 4, 'x');
      // After a lone CR, an empty line that ends with LF would read as one CRLF.
      const bool ambiguous = text.ends_with('\r') && expected.back().empty();
      text += expected.back() + std::array{"\r\n", "\r", "\n"}[random() % (ambiguous ? 2 : 3)];
    }
    if (random() % 2 == 0) text += expected.emplace_back("unfinished");
    TextSource source(text, 1 + random() % 5);
    LineReader reader(source);
    std::vector<std::string> lines;
    while (const auto line = reader.next()) lines.emplace_back(line->text);
    ASSERT_EQ(lines, expected) << testing::PrintToString(text);
  }
}

TEST(Lines, TheLimitIsExact) {
  const std::string text =
      std::string(kMaxLineBytes, 'a') + '\n' + std::string(kMaxLineBytes + 1, 'b') + "\nc";
  TextSource source(text);
  LineReader reader(source);
  EXPECT_EQ(reader.next()->text.size(), kMaxLineBytes);
  EXPECT_TRUE(reader.next()->too_long);
  EXPECT_EQ(reader.next()->text, "c");
  EXPECT_FALSE(reader.next());
}

TEST(Reader, TheNestingLimitIsExact) {
  for (const size_t levels : {kMaxNesting, kMaxNesting + 1}) {
    const auto [summary, input] =
        read(finding(1, 1, ",\"x\":" + std::string(levels - 1, '[') + '0' + std::string(levels - 1, ']')));
    EXPECT_EQ(input.too_deep.count, levels - kMaxNesting);
    EXPECT_EQ(summary.count(), 1 - input.too_deep.count);
  }
}

TEST(Reader, PackedAndPlainPartsMayAlternate) {
  std::mt19937 random(2);
  for (int round = 0; round < 100; ++round) {
    std::string text;
    for (int run = 0; run < 5; ++run)
      text += random() % 2 == 0 ? gzipped(finding(run, 1, stack(1))) : finding(run, 1, stack(1));
    const auto [summary, input] = read(text, 1 + random() % 40);
    ASSERT_EQ(input.error, "");
    ASSERT_EQ(summary.count(), 5U);
    ASSERT_EQ(input.skipped(), 0U);
  }
}

TEST(Reader, Utf16IsTheSameHoweverTheBytesArrive) {
  const std::u16string units =
      u"\ufeff{\"v\":1,\"type\":\"warning\",\"message\":\"\u00e9\u20ac\U0001f600\"}\n";
  const std::string_view bytes(reinterpret_cast<const char*>(units.data()), 2 * units.size());
  for (size_t piece = 1; piece < 9; ++piece)
    ASSERT_EQ(read(bytes, piece).first.warnings.at(0).message, "\u00e9\u20ac\U0001f600");
}

TEST(Reader, ACutAnywhereCostsOnlyItsRecord) {
  const std::string torn = finding(1, 1, stack(1));
  for (size_t length = 0; length + 1 < torn.size(); ++length) {
    const auto [summary, input] =
        read(finding(2, 1, stack(1)) + torn.substr(0, length) + finding(3, 1, stack(1)));
    ASSERT_EQ(summary.count(), 2U) << length;
    ASSERT_EQ(summary.sites.size(), 1U);
  }
}

TEST(Summary, DoesNotDependOnTheOrderOfRecords) {
  std::vector<std::string> records;
  for (int run = 0; run < 4; ++run) {
    // Each process numbers the same three sites in its own way.
    for (int site = 0; site < 3; ++site) {
      records.push_back(finding(run, (site + run) % 3, stack(site)));
      records.insert(records.end(), site, finding(run, (site + run) % 3));
    }
  }
  std::mt19937 random(3);
  for (int round = 0; round < 50; ++round) {
    std::shuffle(records.begin(), records.end(), random);
    std::string text;
    for (const std::string& record : records) text += record;
    const Summary summary = read(text).first;
    ASSERT_EQ(summary.sites.size(), 3U);
    for (const Site& site : summary.sites) {
      ASSERT_EQ(site.count, 4 * (summary.detail(site).value_or(Detail{}).stack.at(0).offset + 1));
      ASSERT_EQ(site.processes, (ProcessSet{0, 1, 2, 3}));
    }
  }
}

TEST(Rows, NameExactlyTheBytesOfAModel) {
  std::mt19937 random(4);
  for (int round = 0; round < 300; ++round) {
    const Extent shape{1 + random() % 4, 1 + random() % 3, 1 + random() % 3};
    End end{.first = 5, .pitch = shape.width + random() % 3};
    end.slice_pitch = end.pitch * (shape.height + random() % 2);
    std::vector<bool> named(100);
    for (uint64_t i = 0; i < shape.width * shape.height * shape.depth; ++i) {
      const uint64_t row = i / shape.width;
      named[end.first + row / shape.height * end.slice_pitch + row % shape.height * end.pitch +
            i % shape.width] = true;
    }
    for (uint64_t byte = 0; byte < named.size(); ++byte)
      ASSERT_EQ(names_byte(shape, end, byte), named[byte]) << byte;
  }
}

// The record must outlive what is read from it.
const RecordParser& parsed(std::string& record) {
  static RecordParser parser;
  const size_t size = record.size();
  record.append(kLinePadding, ' ');
  EXPECT_EQ(parser.parse({record.data(), size}), Parsed::kRecord);
  return parser;
}

TEST(Schema, TheLibrarysFaultsAndRacesAreReadBack) {
  const ProcessInfo process{.pid = 7};
  Finding finding;
  finding.race = {.certain = true};
  finding.fault = {
      .rests_on = "assert",
      .launches = {{.kernel = "pick", .stack = 5, .node = 0}, {.kernel = "fill"}, {.kernel = "add"}},
      .fitting = 2,
      .assertion = Assertion{"index.cu", 41, "pick", "name[0] != '\"'"}};
  const StackSource stacks = [](StackId id) { return Stack{{.file = "train.py", .line = id}}; };
  std::string record =
      first_finding_record({process, 1}, {Rule::driver_error, Outcome::reported}, finding, stacks);

  const auto calls = parsed(record).read<Calls>();
  EXPECT_EQ(calls.race.value_or(Race{}).certain, true);
  ASSERT_EQ(calls.fitting().size(), 2);
  EXPECT_EQ(calls.fitting()[0].node, 0);
  EXPECT_EQ(calls.fitting()[0].stack.at(0).line, 5);
  EXPECT_EQ(calls.fitting()[1].node, std::nullopt);
  const Assertion failed = calls.fault.value_or(Fault{}).assertion.value_or(Assertion{});
  EXPECT_EQ(std::tie(failed.file, failed.line, failed.function, failed.condition),
            std::tuple("index.cu", 41, "pick", "name[0] != '\"'"));
}

TEST(Schema, TheLibrarysCountOfPairsNotJudgedIsReadBack) {
  const ProcessInfo process{.pid = 7};
  std::string record = summary_record({process, 1}, counts_at_end({.not_judged = 3}, {}), {}, {}, {});
  EXPECT_EQ(parsed(record).read<ProcessEnd>().totals.not_judged, 3);
}

}  // namespace
}  // namespace memguard::logs
