// The step that holds the table's word against the driver's and the host's. Unknown is not invalid: memory
// can come from calls that memguard never saw, and the host can take over a freed address. What it finds out,
// the table learns.
#pragma once

#include "analysis/checks/subject.h"
#include "interpose/process/runtime.h"
#include "interpose/util/own_memory.h"
#include "interpose/vendor/backend.h"

namespace memguard {

// Set once the level `deep` has protected host pages, which would look as if the program had no right to
// them.
inline constinit std::atomic<void (*)(Range)> g_open_watched_pages{nullptr};

class Confirmer final : public Outside {
 public:
  enum class Answer : uint8_t { confirmed, disproved, table_corrected };

  Confirmer(Runtime& runtime, Backend& backend)
      : runtime_(runtime), table_(runtime.table), backend_(backend) {}

  // `ticket` is the table's, from before the check.
  Answer confirm(const Transfer& transfer, const Verdict& verdict, uint64_t ticket);
  // Device memory that the table does not know, such as a variable.
  void learn_if_present(Address address);
  // A library gives a new thread its context only later, and without one the driver confirms nothing. This
  // one stays current until the Confirmer ends.
  void borrow_context(Address address);

  Places places(const Transfer& transfer) override;
  int device_of(const Stream& stream) override { return backend_.questions.device_of(stream); }
  DeviceMask out_of_reach(const Transfer& transfer) override {
    return backend_.questions.out_of_reach(transfer);
  }
  std::optional<Cause> orphaned(const Record& import) override;
  std::optional<Address> first_without(Access access, const Rows& rows, Range part) override;
  bool all_bytes_equal(const Rows& rows) override;
  std::optional<Address> pointer_at(Address address) override;
  std::optional<Record> heap_block(Address address, bool with_sites) override;

 private:
  Answer confirm_owner(const Transfer& transfer, const Verdict& verdict, uint64_t ticket);
  Answer confirm_absence(const Transfer& transfer, const Verdict& verdict, uint64_t ticket);
  Answer learn(const Located& located, uint64_t ticket);
  Place place(const Transfer& transfer, Side side);
  std::optional<bool> is_host_memory(Address address, Claim claim);

  Runtime& runtime_;
  Table& table_;
  Backend& backend_;
  std::optional<InContext> borrowed_;
  HostMappings host_;
};

}  // namespace memguard
