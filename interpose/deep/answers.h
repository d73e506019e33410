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
    Handle node_handle = 0;
  };
  struct Part : Subject {
    inside::SheetLayout layout;
    Sheets::Piece piece;
    bool is_fresh = false;  // the device has its sheet, with nothing in it that has been reported
    bool has_pass = false;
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

  // For a graph of so many nodes, whose kernels are then added in the order of their handles. Both are false
  // if there is no room.
  bool add_directory(size_t nodes, const Stream& stream);
  bool add(const Subject& subject, const Stream& stream);
  // Before each call: queues what the device lacks, which is the sheets only if no launch is in flight.
  bool upload(Actions& actions, const Stream& stream, bool with_sheets);
  inside::Pass pass_for(const Launch& launch) override;
  // After a call that has launched it. Gives the number of parts that got no pass.
  size_t launched();
  // Adds those that have something to judge, each once. Unless its launches `have_ended`, they may still
  // write.
  void take_answers(bool have_ended, std::vector<Answered>& answered);

  const Handle context;
  std::vector<Part> parts;
  unsigned in_flight = 0;
  Round round;

 private:
  std::span<inside::Pass> entries() const;

  std::shared_ptr<Sheets> sheets_;
  bool has_sheets_ = false;  // on the device
  size_t unchecked_ = 0;
  // The grids' numbers are told only as a graph is first launched, so that launch reads its directory on the
  // host.
  enum class Listing : uint8_t { begun, whole, on_device };
  Listing listing_ = Listing::begun;
  std::optional<Sheets::Piece> directory_;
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
