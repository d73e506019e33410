#include "interpose/deep/answers.h"

#include <bit>

#include "analysis/core/text/source_line.h"
#include "analysis/core/text/text.h"
#include "interpose/pipeline/pipeline.h"

namespace memguard {

Inspection::~Inspection() {
  for (const Part& part : parts) sheets_->give_back(part.piece);
  if (!directory_.empty()) sheets_->give_back(directory_piece_);
}

bool Inspection::add(const Subject& subject, const Stream& stream) {
  const inside::SheetLayout layout(subject.code->size, subject.given->blocks.size());
  const std::optional<Sheets::Piece> piece = sheets_->take(layout.bytes(), stream);
  if (piece) parts.push_back({subject, layout, *piece});
  return piece.has_value();
}

// The driver numbers a graph's nodes in a row, so no two share an entry.
bool Inspection::add_directory(const Stream& stream) {
  const auto [first, last] = std::ranges::minmax_element(parts, {}, &Part::grid);
  const Size size = std::bit_ceil(last->grid - first->grid + 1);
  const auto piece =
      size <= inside::kNumbers ? sheets_->take(size * sizeof(inside::Pass), stream) : std::nullopt;
  if (!piece) return false;
  directory_piece_ = *piece;
  directory_.resize(size);
  for (const Part& part : parts)
    directory_[part.grid % size] = part.layout.pass(*part.given, part.piece.on_device, part.grid);
  return true;
}

// The driver has taken so small a source by the time that it returns.
bool Inspection::upload(Actions& actions, const Stream& stream, std::vector<inside::Bounds>& image) {
  const auto send = [&](const Sheets::Piece& to, const void* from, Size size) {
    return actions.issue({{to.on_device, Claim::device}, {address_of(from), Claim::host}, {size}, stream}) ==
           0;
  };
  if (!is_uploaded_ && !directory_.empty() &&
      !send(directory_piece_, directory_.data(), std::span(directory_).size_bytes()))
    return false;
  is_uploaded_ = std::ranges::all_of(parts, [&](Part& part) {
    if (part.is_fresh) return true;
    // PyTorch's and CuPy's kernels do run from one tensor into the next, as in a cat.
    const bool is_own = part.kernel->maker() == Maker::program || part.kernel->name().starts_with("triton_");
    part.layout.write(*part.given, {is_own, part.holds_row}, part.piece.answer_on_device, image);
    return part.is_fresh = send(part.piece, image.data(), part.layout.bytes());
  });
  return is_uploaded_;
}

inside::Pass Inspection::pass_for(const Launch& launch) {
  if (!directory_.empty()) {
    if (inside::is_for(directory_[launch.grid % directory_.size()], launch.grid)) ++begun_;
    return inside::pass_to_directory(directory_piece_.on_device, directory_.size());
  }
  const Part& part = parts.front();
  if (part.code->module != launch.module || part.code->symbol != launch.symbol) return {};
  ++begun_;
  return part.layout.pass(*part.given, part.piece.on_device, launch.grid);
}

void Inspection::take_answers(bool have_ended, std::vector<Answered>& answered) {
  for (Part& part : parts) {
    const uint64_t events = __atomic_load_n(&part.piece.answer->events, __ATOMIC_ACQUIRE);
    if ((events & inside::Sheet::kSuspect) == 0 && !(part.holds_row && have_ended)) continue;
    if (!std::exchange(part.was_cut_off, !have_ended)) {
      answered.push_back({part, round, context, part.layout.read(*part.given, *part.piece.answer)});
      // How far it would have gone in a block is not known.
      if (!have_ended) std::ranges::fill(answered.back().answer.deeds, 0);
    }
    if (!have_ended) continue;
    Sheets::clear_answer(part.piece);
    part.is_fresh = false;
  }
}

void Answers::copied(const Transfer& transfer) {
  constexpr Size kAllConstants = 64 * kKiB;
  constexpr size_t kMostKept = 4096;
  const Endpoint& to = transfer.destination;
  const Endpoint& from = transfer.source;
  const Size size = transfer.extent.bytes();
  if (transfer.is_fill() || !to.addressed() || size < sizeof(Address) || size > kAllConstants) return;
  const Table& table = runtime_.table;
  const std::optional<Record> target = copy_of(table.view().live_at(to.base));
  if (target ? target->kind != Kind::external : !patcher_.has_told_of(to.base)) return;
  const std::optional<Record> source = copy_of(table.view().live_at(from.base));
  const bool is_readable = transfer.extent.linear() && from.offset == Offset{} &&
                           (source ? is_host(source->kind)
                                   : from.claim == Claim::host ||
                                         (from.claim == Claim::unified && !patcher_.has_told_of(from.base)));
  const std::lock_guard lock(mutex_);
  has_all_constants_ = has_all_constants_ && is_readable && constants_.size() < kMostKept;
  // An older value is kept too, for the launches that are still to be judged.
  for (Size at = -to.base % sizeof(Address); has_all_constants_ && at + sizeof(Address) <= size;
       at += sizeof(Address)) {
    const auto value = Kernel::value_at<Address>(pointer_to(from.base), at);
    if (table.may_hold(value)) constants_.insert(value);
  }
}

inside::Constants Answers::constants() {
  const std::lock_guard lock(mutex_);
  return {{constants_.begin(), constants_.end()}, has_all_constants_};
}

// The innermost line that is the user's: atomicAdd and its like are inlined from the toolkit's headers.
KernelLine Answers::line_of(const Inspection::Subject& subject, uint32_t tag) {
  const std::pair key(subject.code, tag);
  std::unique_lock lock(mutex_);
  if (const auto known = lines_.find(key); known != lines_.end()) return known->second;
  lock.unlock();
  const KernelCode& code = *subject.code;
  const Address start = patcher_.start_of(code);
  const Size offset = inside::offset_of(tag, start);
  const Stack lines = start != 0 && offset < code.size ? code.cubin->lines_at(code.symbol, offset) : Stack{};
  KernelLine line;
  if (const Frame* own = own_frame(lines)) {
    line = {*own, source_line(own->file, own->line)};
    line.frame.function = subject.kernel->short_name();
    line.site = runtime_.stacks.adopt({line.frame});
  }
  lock.lock();
  return lines_[key] = line;
}

// What a library makes and reads within one line of the program is its own business.
bool Answers::is_own_scratch(const AccessFault& fault) {
  const Kernel& kernel = *fault.issuer.kernel;
  const std::string name = kernel.short_name();
  if (fault.cause != Cause::kernel_on_unwritten ||
      (kernel.maker() == Maker::program && !name.starts_with("cub::") && !name.starts_with("thrust::")))
    return false;
  const auto place_of = [&](StackId site) {
    const Stack stack = runtime_.stacks.resolved(site);
    return stack.empty() ? "" : place_text(*own_frame(stack));
  };
  return place_of(fault.meant->record.made) == place_of(fault.issuer.site);
}

void Answers::report(ThreadState& thread, std::span<const Answered> answered, std::optional<Range> fault) {
  for (const Answered& launch : answered) report(thread, launch, fault);
}

void Answers::report(ThreadState& thread, const Answered& launch, std::optional<Range> fault) {
  const auto& [subject, round, context, answer] = launch;
  if (subject.holds_row) {
    const std::string departure = inside::departure(*subject.given, answer, runtime_.table);
    runtime_.log.print(Verbosity::trace,
                       concat("memguard: trace known kernel ", printable(subject.kernel->name()), ": ",
                              departure.empty() ? "keeps to its row" : departure, '\n'));
  }
  Backend& backend = library_.backend(runtime_);
  const auto is_drivers = [&, owner = context](Address address) {
    const InContext current(backend.actions, owner);
    return patcher_.has_told_of(address) ||
           backend.questions.locate(address).answer == Located::Answer::present;
  };
  const inside::Constants uploaded = constants();
  std::vector<AccessFault> faults;
  for (AccessFault& found :
       inside::judge(*subject.given, answer, {runtime_.table, round.moment, uploaded, is_drivers, fault})) {
    found.issuer = round.issuer;
    found.issuer.kernel = subject.kernel;
    found.stream = round.stream;
    found.node = subject.node;
    if (is_own_scratch(found)) continue;
    found.line = line_of(subject, found.tag);
    inside::add_by_line(faults, std::move(found));
  }
  for (const AccessFault& found : faults) {
    CallSite site(thread, *found.issuer.call, found.issuer.site);
    site.partner = found.line.site;
    Pipeline({site, library_, {.work = Work::kernel_access, .details = &found}}).report();
  }
}

}  // namespace memguard
