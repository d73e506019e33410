#include "interpose/process/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/base_sink.h>
#include <unistd.h>

#include <chrono>
#include <mutex>

#include "analysis/text.h"
#include "interpose/util/output.h"

namespace memguard {
namespace {

// spdlog's own sinks buffer, keep a descriptor, follow links and use the program's stdio, so these write for
// themselves. The text arrives whole, and no pattern is applied to it.
class DirectSink : public spdlog::sinks::base_sink<std::mutex> {
 protected:
  virtual void put(std::string_view text) = 0;

 private:
  void sink_it_(const spdlog::details::log_msg& message) override {
    put({message.payload.data(), message.payload.size()});
  }
  void flush_() override {}
};

class StderrSink : public DirectSink {
  void put(std::string_view text) override { write_to_stderr(text); }
};

class FileSink : public DirectSink {
 public:
  FileSink(std::string path, std::string first_record, spdlog::logger& terminal)
      : path_(std::move(path)), first_record_(std::move(first_record)), terminal_(terminal) {}

  std::string path_if_written() const { return written_ ? path_ : std::string(); }

 private:
  // Every record is tried, since a full disk may get room again.
  void put(std::string_view text) override {
    std::string_view problem = append(first_record_);
    if (problem.empty()) first_record_.clear(), problem = append(text);
    if (problem.empty()) return void(written_ = true);
    if (std::exchange(warned_, true)) return;
    const std::string warning = "memguard: warning: cannot write the log " + printable(path_) + ": " +
                                std::string(problem) + ". Set MEMGUARD_LOG to another path, or to none.\n";
    terminal_.log(spdlog::level::warn, spdlog::string_view_t(warning));
  }

  // A line that was cut short is ended first, so that it spoils no other.
  std::string_view append(std::string_view line) {
    if (line.empty()) return {};
    std::string_view rest = "\n";
    std::string_view problem = cut_short_ ? append_to_file(path_, rest) : "";
    if (!problem.empty()) return problem;
    problem = append_to_file(path_, rest = line);
    cut_short_ = !rest.empty() && rest.size() != line.size();
    return problem;
  }

  std::string path_;
  std::string first_record_;  // until it is written
  bool cut_short_ = false;
  spdlog::logger& terminal_;
  std::atomic<bool> written_{false};
  bool warned_ = false;
};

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

// The loggers are in no registry, so they cannot meet an spdlog of the program's.
class Log::Sinks {
 public:
  spdlog::logger terminal{"stderr", std::make_shared<StderrSink>()};
  std::shared_ptr<FileSink> file;
  spdlog::logger records{"records"};
  std::atomic<bool> begun{false};
};

uint64_t microseconds_now() {
  return std::chrono::duration_cast<std::chrono::microseconds>(
             std::chrono::system_clock::now().time_since_epoch())
      .count();
}

Log::Log(const Options& options, const ProcessInfo& process)
    : process_(process), sinks_(std::make_unique<Sinks>()) {
  // By itself spdlog would catch a sink's exception, and print it through the program's stdio.
  for (spdlog::logger* logger : {&sinks_->terminal, &sinks_->records})
    logger->set_error_handler([](const std::string&) { throw std::bad_alloc(); });
  sinks_->terminal.set_level(level_of(options.verbosity));
  const std::string pattern = options.log.value_or(std::string(kDefaultLogPath));
  if (pattern.empty()) return;
  sinks_->file =
      std::make_shared<FileSink>(absolute(expand_log_path(pattern, process.pid, process.host, process.rank)),
                                 process_record(origin(), MEMGUARD_VERSION, options.mode), sinks_->terminal);
  sinks_->records.sinks().push_back(sinks_->file);
  if (options.log) record("");
}

Log::~Log() = default;

std::string Log::path() const { return sinks_->file ? sinks_->file->path_if_written() : std::string(); }

void Log::record(std::string_view line) {
  sinks_->begun = true;
  sinks_->records.log(spdlog::level::info, spdlog::string_view_t(line.data(), line.size()));
}

void Log::record_if_begun(std::string_view line) {
  if (sinks_->begun) record(line);
}

void Log::print(Verbosity level, std::string_view text) {
  sinks_->terminal.log(level_of(level), spdlog::string_view_t(text.data(), text.size()));
}

void Log::warn(std::string_view message) {
  print(Verbosity::findings, "memguard: warning: " + printable(message) + '\n');
  record_if_begun(warning_record(origin(), message));
}

}  // namespace memguard
