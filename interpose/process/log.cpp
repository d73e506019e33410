#include "interpose/process/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/base_sink.h>
#include <unistd.h>

#include <chrono>
#include <mutex>

#include "analysis/core/text/text.h"
#include "interpose/util/output.h"

namespace memguard {
namespace {

// spdlog's own sinks keep a descriptor, follow links, raise SIGPIPE and use the program's stdio. The text
// arrives whole, and no pattern is applied to it.
class CallbackSink : public spdlog::sinks::base_sink<std::mutex> {
 public:
  explicit CallbackSink(std::function<void(std::string_view)> put) : put_(std::move(put)) {}

 private:
  void sink_it_(const spdlog::details::log_msg& message) override {
    put_({message.payload.data(), message.payload.size()});
  }
  void flush_() override {}

  std::function<void(std::string_view)> put_;
};

// It is in no registry, so it cannot meet an spdlog of the program's.
std::shared_ptr<spdlog::logger> logger_for(std::function<void(std::string_view)> put) {
  auto logger = std::make_shared<spdlog::logger>("", std::make_shared<CallbackSink>(std::move(put)));
  // By itself spdlog would catch a sink's exception, and print it through the program's stdio.
  logger->set_error_handler([](const std::string&) { throw std::bad_alloc(); });
  return logger;
}

spdlog::level::level_enum level_of(Verbosity verbosity) {
  constexpr std::array kLevels = {spdlog::level::off, spdlog::level::warn, spdlog::level::info,
                                  spdlog::level::trace};
  return kLevels[static_cast<size_t>(verbosity)];
}

// The program may change its folder before the first finding.
std::string absolute(const std::string& path) {
  const std::unique_ptr<char, void (*)(void*)> folder(path.starts_with('/') ? nullptr : getcwd(nullptr, 0),
                                                      std::free);
  return folder ? folder.get() + ('/' + path) : path;
}

}  // namespace

uint64_t microseconds_now() {
  return std::chrono::duration_cast<std::chrono::microseconds>(
             std::chrono::system_clock::now().time_since_epoch())
      .count();
}

Log::Log(const Options& options, const ProcessInfo& process, void (*on_first_write)())
    : process_(process),
      on_first_write_(on_first_write),
      terminal_(logger_for(write_to_stderr)),
      file_(logger_for([this](auto line) { put(line); })) {
  terminal_->set_level(level_of(options.verbosity));
  const std::string pattern = options.log.value_or(std::string(kDefaultLogPath));
  if (pattern.empty()) file_->set_level(spdlog::level::off);
  path_ = pattern == kLogToStderr
              ? pattern
              : absolute(expand_log_path(pattern, process.pid, process.host, process.rank));
  first_record_ = process_record(origin(), MEMGUARD_VERSION, options);
  if (options.log) record("");
}

void Log::record(std::string_view line) {
  begun_ = true;
  file_->log(spdlog::level::info, spdlog::string_view_t(line));
}

bool Log::is_wanted() const { return file_->level() != spdlog::level::off; }

void Log::record_in_handler(std::string_view line) const { append(line); }

void Log::print(Verbosity level, std::string_view text) {
  terminal_->log(level_of(level), spdlog::string_view_t(text));
}

void Log::warn(std::string_view message) {
  print(Verbosity::findings, "memguard: warning: " + printable(message) + '\n');
  if (begun_) record(warning_record(origin(), message));
}

// Every record is tried, since a full disk may get room again.
void Log::put(std::string_view line) {
  if (!written_ && path_ != kLogToStderr) make_folders_for(path_);
  std::string_view problem = append_line(first_record_);
  if (problem.empty()) {
    first_record_.clear();
    problem = append_line(line);
  }
  if (problem.empty() && !written_.exchange(true)) on_first_write_();
  if (problem.empty() || std::exchange(warned_, true)) return;
  print(Verbosity::findings, concat("memguard: warning: cannot write the log ", printable(path_), ": ",
                                    problem, ". Set MEMGUARD_LOG to another path, or to none.\n"));
}

// A line that was cut short is ended first, so that it spoils no other.
std::string_view Log::append_line(std::string_view line) {
  if (line.empty()) return {};
  std::string_view rest = "\n";
  std::string_view problem = cut_short_ ? append(rest) : "";
  if (!problem.empty()) return problem;
  rest = line;
  problem = append(rest);
  cut_short_ = !rest.empty() && rest.size() != line.size();
  return problem;
}

// Opening /dev/stderr would fail for a socket, and write over the program's own output in a file.
std::string_view Log::append(std::string_view& text) const {
  if (path_ != kLogToStderr) return append_to_file(path_, text);
  write_to_stderr(std::exchange(text, {}));
  return {};
}

}  // namespace memguard
