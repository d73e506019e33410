// The records of a log, each as one line of JSON. docs/log-format.md is their reference.
#pragma once

#include <string>
#include <vector>

#include "analysis/core/log/schema.h"
#include "analysis/core/options/options.h"
#include "analysis/core/process.h"
#include "analysis/explain/finding.h"

namespace memguard {

// A site's later findings are only counted.
inline constexpr uint64_t kRecordsForSite = 100;

// What all findings of one site share.
struct SiteLabel {
  Rule rule;
  Outcome outcome;
  std::string call;
  uint64_t number = 0;
};

// A site of failed allocations, and how many it has had.
struct ShortageLabel {
  uint64_t number = 0;
  uint64_t count = 0;
};

using AuditCounts = logs::Audit;

struct CallCounts {
  uint64_t copies = 0;
  uint64_t fills = 0;
  uint64_t allocations = 0;
  uint64_t frees = 0;
  uint64_t blocks = 0;
  uint64_t waited_microseconds = 0;  // to repair races
  std::optional<AuditCounts> audit;
  uint64_t not_judged = 0;  // pairs of lines whose wait was given up
  uint64_t launches = 0;
};

struct FindingCounts {
  std::array<uint64_t, kOutcomeNames.size()> by_outcome{};
  uint64_t suppressed = 0;
  uint64_t sites = 0;

  uint64_t total() const { return by_outcome[0] + by_outcome[1] + by_outcome[2]; }
};

// Ranges of one kind from one site that were never freed.
struct Holding {
  Kind kind;
  StackId made = kNoStack;
  Address address = 0;
  uint64_t count = 0;
  Size bytes = 0;
  bool reset = false;  // they have ended with their context
  bool pool = false;
};
// Largest first.
std::vector<Holding> holdings(const Table::View& table);

// Who writes a record, and when.
struct Origin {
  const ProcessInfo& process;
  uint64_t time;
};

// The members that name the process in each record, as they stand there.
std::string identity_members(const ProcessInfo& process);
// These two allocate nothing.
logs::Label label_of(const SiteLabel& site, uint64_t count = 0);
logs::ProcessEnd counts_at_end(const CallCounts& calls, const FindingCounts& findings);

std::string process_record(const Origin& origin, std::string_view version, const Options& options);
std::string first_finding_record(const Origin& origin, const SiteLabel& site, const Finding& finding,
                                 const StackSource& stacks);
std::string later_finding_record(const Origin& origin, const SiteLabel& site);
std::string repeats_record(const Origin& origin, const SiteLabel& site, uint64_t count);
std::string memory_record(const Origin& origin, const ShortageLabel& site, const Shortage& shortage,
                          const Usage& usage);
std::string memory_repeats_record(const Origin& origin, const ShortageLabel& site);
std::string warning_record(const Origin& origin, std::string_view message);
std::string summary_record(const Origin& origin, logs::ProcessEnd end, const std::vector<Holding>& held,
                           const Usage& usage, const StackSource& stacks);

}  // namespace memguard
