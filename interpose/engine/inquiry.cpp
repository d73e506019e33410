#include "interpose/engine/inquiry.h"

#include "interpose/engine/imports.h"
#include "interpose/util/own_memory.h"

namespace memguard {

CallInquiry::CallInquiry(CallSite& site, Backend& backend, const CopyCall& call)
    : site_(site),
      runtime_(*site.thread().runtime),
      backend_(backend),
      call_(call),
      witness_(runtime_.table, backend) {
  entries_.reserve(call.transfers.size());
  for (const Transfer& transfer : call.transfers) entries_.push_back({transfer});
}

const Places& CallInquiry::places(size_t entry) {
  std::optional<Places>& known = entries_[entry].places;
  if (!known) known = witness_.places(call_.transfers[entry]);
  return *known;
}

Charge& CallInquiry::charge(size_t entry, Verdict verdict) {
  if (verdict.cause == Cause::labelled_backwards && verdict.repairable) {
    verdict.rule = runtime_.reporter.first_verdict(site_, verdict.side, verdict.rule);
  }
  Action action = runtime_.reporter.action_for(verdict.rule, site_);
  if (action == Action::fix && (!verdict.repairable || call_.is_graph_node)) action = Action::report;
  return charges_.emplace_back(Charge{entry, verdict, action});
}

bool CallInquiry::charge_missing(size_t entry, const Transfer& transfer) {
  for (const Side side : {Side::destination, Side::source}) {
    if (const std::optional<Verdict> verdict =
            witness_.missing(transfer, side, &entries_[entry].under[side])) {
      // A node may name memory that does not exist yet.
      if (call_.is_graph_node && verdict->cause == Cause::nowhere) continue;
      charge(entry, *verdict).obstacle = true;
      return bytes_missing_ = true;
    }
  }
  return false;
}

void CallInquiry::judge_before_call() {
  for (size_t entry = 0; entry < entries_.size(); ++entry) {
    if (charge_missing(entry, call_.transfers[entry])) return;
  }
  for (size_t entry = 0; entry < entries_.size(); ++entry) judge_wrong_data(entry);
}

void CallInquiry::judge_wrong_data(size_t entry) {
  Transfer& meant = entries_[entry].meant;
  if (meant.extent.empty()) return;
  std::optional<Verdict> verdict = ignored_pitch(runtime_.table.view(), meant);
  if (verdict && charge(entry, *verdict).action == Action::fix)
    meant = with_pitch(runtime_.table.view(), meant);

  verdict = overlapping(runtime_.table.view(), meant);
  if (verdict) charge(entry, *verdict);
  verdict = base_taken_for_host(runtime_.table.view(), meant);
  if (verdict) charge(entry, *verdict).obstacle = true;

  for (const Side side : kSides) {
    const Address base = meant[side].base;
    if (!meant.addresses(side) || !runtime_.table.may_hold(base) ||
        (runtime_.table.sight(base).entry.flags & flag::kImported) == 0)
      continue;
    const std::optional<Record>& import = places(entry)[side].record;
    if (const auto cause = import ? Imports::of(runtime_).orphaned(*import) : std::nullopt)
      charge(entry, {Rule::ipc_orphan, *cause, side, base, import});
  }
  if (site_.thread().stages_peers && between_devices(places(entry))) {
    // The user asked for this, so `strict` has no fault to refuse.
    Charge& staging = charge(entry, {Rule::peer_unreachable, Cause::staging_asked_for, Side::source});
    if (staging.action == Action::refuse &&
        !runtime_.options.rules[static_cast<size_t>(Rule::peer_unreachable)])
      staging.action = Action::fix;
  }
}

void CallInquiry::judge_entry_obstacles(size_t entry, std::optional<Status> status) {
  const Transfer& transfer = entries_[entry].meant;
  if (transfer.extent.empty()) return;
  const Circumstances circumstances{places(entry), backend_.traits.span_rule,
                                    backend_.device_of(transfer.stream), backend_.out_of_reach(transfer)};
  const std::vector<Verdict> found = obstacles(runtime_.table.view(), transfer, circumstances, OwnMemory());

  const auto is_sure = [](const Verdict& verdict) { return !verdict.last_resort; };
  // In a batch the rejection may be another entry's, so a weak reason proves nothing.
  bool take_last_resort =
      status && entries_.size() == 1 && !has_obstacle() && std::none_of(found.begin(), found.end(), is_sure);
  for (const Verdict& verdict : found) {
    const bool predicted =
        !status && is_predicted() && backend_.would_fail(transfer, circumstances.places, verdict);
    if (!predicted && verdict.last_resort && !std::exchange(take_last_resort, false)) continue;
    const auto same = [&](const Charge& other) {
      return other.entry == entry && other.verdict.rule == verdict.rule;
    };
    if (std::any_of(charges_.begin(), charges_.end(), same)) continue;
    Charge& added = charge(entry, verdict);
    added.obstacle = true;
    added.guess = !status && !predicted;
  }
}

void CallInquiry::judge_obstacles(std::optional<Status> status) {
  const std::optional<Cause> unsupported =
      status && !entries_.empty() ? call_.unsupported(*status) : std::nullopt;
  if (unsupported) charge(0, {Rule::batch_unsupported, *unsupported}).obstacle = true;
  if (status && !unsupported && !backend_.is_rejection(*status)) return;
  for (size_t entry = 0; entry < entries_.size(); ++entry) judge_entry_obstacles(entry, status);
}

void CallInquiry::charge_driver_error() {
  charge(0, {Rule::driver_error, Cause::unexplained}).obstacle = true;
}

void CallInquiry::drop_guesses() {
  std::erase_if(charges_, [](const Charge& charge) { return charge.guess; });
}

bool CallInquiry::is_predicted() const {
  return backend_.traits.predicts ||
         (call_.transfers.size() == 1 && !call_.is_graph_node && backend_.checks_late(call_.transfers[0]));
}

bool CallInquiry::has_obstacle() const {
  return std::any_of(charges_.begin(), charges_.end(), [](const Charge& charge) { return charge.obstacle; });
}

const Charge* CallInquiry::refusal() const {
  const auto found = std::find_if(charges_.begin(), charges_.end(), [&](const Charge& charge) {
    // An obstacle that was to be fixed, and cannot be, would crash the call if it were forwarded.
    const bool unfixable = charge.obstacle && !charge.verdict.repairable &&
                           runtime_.options.action(charge.verdict.rule) == Action::fix;
    return !charge.guess && (charge.action == Action::refuse || unfixable);
  });
  return found == charges_.end() ? nullptr : &*found;
}

bool CallInquiry::wants_repair() const {
  return std::any_of(charges_.begin(), charges_.end(),
                     [](const Charge& charge) { return charge.action == Action::fix && !charge.guess; });
}

bool CallInquiry::allows_repair() const {
  return std::all_of(charges_.begin(), charges_.end(), [](const Charge& charge) {
    return charge.action == Action::fix || (!charge.obstacle && charge.action != Action::refuse);
  });
}

std::vector<RepairJob> CallInquiry::repair_jobs() {
  std::vector<RepairJob> jobs;
  jobs.reserve(entries_.size());
  for (size_t entry = 0; entry < entries_.size(); ++entry) {
    RepairJob& job =
        jobs.emplace_back(RepairJob{entries_[entry].meant, places(entry), entries_[entry].under});
    job.read_source_now = entry < call_.read_source_now.size() && call_.read_source_now[entry] != 0 &&
                          !job.transfer.extent.empty();
    // The pieces say what the memory is, whatever the call claimed.
    for (const Side side : kSides) {
      const Place::What what = job.places[side].what;
      if (what == Place::What::pageable) job.transfer[side].claim = Claim::host;
      if (what == Place::What::device || what == Place::What::managed)
        job.transfer[side].claim = Claim::device;
    }
  }
  for (const Charge& charge : charges_) {
    if (charge.verdict.rule == Rule::peer_unreachable && charge.action == Action::fix)
      jobs[charge.entry].through_host = !jobs[charge.entry].transfer.is_fill();
  }
  return jobs;
}

}  // namespace memguard
