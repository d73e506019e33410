// The input is a log, packed or not. It is read whole, and again in small pieces, which must change nothing.
#include <algorithm>
#include <tuple>

#include "analysis/logs/reader.h"
#include "tests/analysis/fuzz/harness.h"
#include "tests/command/text_source.h"

namespace memguard::logs {
namespace {

auto read_log(std::string_view text, size_t piece) {
  Summarizer summarizer(
      {.address = text.size() % 2 != 0 ? std::optional<uint64_t>(0x7e9000000000) : std::nullopt});
  LogReader reader(summarizer);
  reader.read(test::TextSource(text, piece), "input");
  const Summary summary = std::move(summarizer).finish();
  const auto known = [&](size_t process) { return process < summary.processes.size(); };
  for (const Site& site : summary.sites) {
    fuzz::expect(std::all_of(site.processes.begin(), site.processes.end(), known),
                 "a site's processes exist");
    fuzz::expect(!summary.detail(site) || known(site.detail_process), "a detail's process exists");
    fuzz::expect(site.count <= summary.count(), "the total holds each site's count");
  }
  for (const Sighting& sighting : summary.sightings)
    fuzz::expect(known(sighting.process), "a sighting's too");
  const Input& input = reader.inputs().at(0);
  // How much is read before an error may depend on the pieces.
  if (!input.error.empty()) return std::tuple<uint64_t, size_t, uint64_t>();
  return std::tuple(input.records, summary.sites.size(), summary.count());
}

}  // namespace
}  // namespace memguard::logs

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace memguard;
  const std::string_view text = fuzz::as_text(data, size);
  fuzz::expect(logs::read_log(text, SIZE_MAX) == logs::read_log(text, 1 + size % 61),
               "pieces change nothing");
  return 0;
}
