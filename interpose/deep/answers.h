// The sheets of one launch or graph, and the findings that their answers lead to.
#pragma once

#include <map>
#include <set>

#include "analysis/inside/verdicts.h"
#include "interpose/deep/sheets.h"
#include "interpose/process/runtime.h"
#include "interpose/vendor/backend.h"
#include "interpose/vendor/patcher.h"

namespace memguard {

struct Answered;

// A graph keeps one for all its replays.
class Inspection final : public Offers {
 public:
  struct Subject {
    const Kernel* kernel = nullptr;
    std::shared_ptr<const KernelCode> code;
    std::shared_ptr<const inside::Given> given;
    bool holds_row = false;  // it is given only what the table of known kernels claims
    std::optional<size_t> node;
    uint64_t grid = 0;  // of a node
  };
  struct Part : Subject {
    inside::SheetLayout layout;
    Sheets::Piece piece;
    bool is_fresh = false;  // the device has its sheet, with nothing in it that has been reported
    bool was_cut_off = false;
  };
  // The first of the launches whose answers are still to be read.
  struct Round {
    Issuer issuer;
    StreamName stream;
    Moment moment;
  };

  Inspection(Handle owner, std::shared_ptr<Sheets> sheets) : context(owner), sheets_(std::move(sheets)) {}
  Inspection(const Inspection&) = delete;
  Inspection& operator=(const Inspection&) = delete;
  ~Inspection();

  // These two are false if there is no room. The second is for a graph, once its nodes are added.
  bool add(const Subject& subject, const Stream& stream);
  bool add_directory(const Stream& stream);
  // Queues what the device lacks, by way of the thread's own `image`.
  bool upload(Actions& actions, const Stream& stream, std::vector<inside::Bounds>& image);
  bool is_uploaded() const { return is_uploaded_; }
  inside::Pass pass_for(const Launch& launch) override;
  // After a call: the number of parts that did not begin in it.
  size_t take_missed() { return parts.size() - std::min(parts.size(), std::exchange(begun_, 0)); }
  // Adds those that have something to judge, each once. Unless its launches `have_ended`, they may still
  // write.
  void take_answers(bool have_ended, std::vector<Answered>& answered);

  const Handle context;
  std::vector<Part> parts;
  unsigned in_flight = 0;
  Round round;

 private:
  std::shared_ptr<Sheets> sheets_;
  std::vector<inside::Pass> directory_;  // by the low bits of a node's grid
  Sheets::Piece directory_piece_;
  bool is_uploaded_ = false;
  size_t begun_ = 0;
};

struct Answered {
  Inspection::Subject subject;
  Inspection::Round round;
  Handle context = 0;
  inside::Answer answer;
};

class Answers {
 public:
  Answers(Runtime& runtime, Library& library, Patcher& patcher)
      : runtime_(runtime), library_(library), patcher_(patcher) {}

  // Any copy that the driver has taken. A kernel finds what is in a module's constants with no load of its
  // own.
  void copied(const Transfer& transfer);
  // `fault` is as in Surroundings.
  void report(ThreadState& thread, std::span<const Answered> answered, std::optional<Range> fault);

 private:
  void report(ThreadState& thread, const Answered& launch, std::optional<Range> fault);
  KernelLine line_of(const Inspection::Subject& subject, uint32_t tag);
  bool is_own_scratch(const AccessFault& fault);
  inside::Constants constants();

  Runtime& runtime_;
  Library& library_;
  Patcher& patcher_;
  std::mutex mutex_;
  std::set<Address> constants_;
  bool has_all_constants_ = true;
  std::map<std::pair<std::shared_ptr<const KernelCode>, uint32_t>, KernelLine>
      lines_;  // of faulty instructions
};

}  // namespace memguard
