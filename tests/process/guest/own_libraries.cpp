// Has an spdlog of its own, in a shared library with a registry, and the shared C++ runtime with a
// locale that groups digits. memguard must neither use nor disturb them.
#include <spdlog/spdlog.h>

#include <locale>

#include "tests/process/guest/calls.h"

namespace {

struct Grouping : std::numpunct<char> {
  char do_thousands_sep() const override { return '\''; }
  std::string do_grouping() const override { return "\1"; }
};

}  // namespace

int main() {
  using namespace memguard::test;
  std::locale::global(std::locale(std::locale::classic(), new Grouping));
  spdlog::set_pattern("program: %v");
  spdlog::info("before");
  spdlog::set_level(spdlog::level::off);
  say("column", column_from_scratch());
  spdlog::set_level(spdlog::level::info);
  spdlog::info("after");
  long loggers = 0;
  spdlog::apply_all([&](const auto&) { ++loggers; });
  say("loggers", loggers);
  spdlog::shutdown();
  say("after_shutdown", column_from_scratch());
}
