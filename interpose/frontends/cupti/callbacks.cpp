#include "interpose/frontends/cupti/callbacks.h"

#include "interpose/frontends/cuda/backend.h"
#include "interpose/frontends/cupti/runtime_calls.h"
#include "interpose/frontends/cupti/variables.h"
#include "interpose/pipeline/pipeline.h"

namespace memguard::cupti {
namespace {

// The outermost runtime call of a thread.
struct CallInProgress {
  std::array<char, 64> name;
  uint64_t transfers_before;
  Address symbol;  // the device variable that it names, or 0
  Lookup lookup;
};
constinit thread_local CallInProgress t_call{};

std::string_view without_suffix(std::string_view function) { return function.substr(0, function.find('_')); }

bool moves_bytes(std::string_view function) {
  return function.starts_with("cuMemcpy") || function.starts_with("cuMemset");
}
bool finds_global(std::string_view function) {
  return function == "cuLibraryGetGlobal" || function == "cuModuleGetGlobal_v2";
}

// This runs inside the driver, and so must not call it.
void audit(ThreadState& thread, const char* function) {
  thread.audited.add();
  const Scope scope;
  if (!scope) return;
  thread.bypassed.add();
  thread.table->note_unread_work();  // no allocation can be taken for empty any more
  const UnseenCopy copy{function, entry_point_named(function) != nullptr};
  Pipeline(
      {{thread, without_suffix(function)}, cuda::g_library, {.work = Work::unseen_copy, .details = copy}})
      .report();
}

// The runtime numbers its faults and its shutdown as the driver does.
void explain_failure(ThreadState& thread, std::string_view function, const CallbackData& data) {
  static constexpr UpperLibrary kRuntime{0, status_text,
                                         "The runtime rejected the call with {}, without asking the driver."};
  const Status status = *data.result;
  Use use{transfer_of(function, data.parameters)};
  LibraryCopy details;
  if (t_call.symbol != 0)
    details = Variables::of(*thread.runtime).translate(t_call.symbol, t_call.lookup, status, use);
  const Operation operation{.work = Work::library_copy, .uses = {&use, 1}, .details = details};
  Pipeline({{thread, function}, cuda::g_library, operation, &kRuntime}).after_call(status);
}

void enter_runtime(ThreadState& thread, const CallbackData& data) {
  // Within a wrapper, a cuBLAS copy or another runtime call, the outer one gives the name and the
  // explanation.
  const bool outermost = !thread.inside && thread.runtime_call == nullptr;
  *data.kept = outermost ? address_of(&t_call) : 0;
  if (!outermost) return;
  const std::string_view function = without_suffix(data.function);
  t_call = {.transfers_before = driver_transfers(thread), .symbol = symbol_of(function, data.parameters)};
  function.copy(t_call.name.data(), t_call.name.size() - 1);
  thread.runtime_call = t_call.name.data();
}

void leave_runtime(ThreadState& thread, const CallbackData& data) {
  if (*data.kept != address_of(&t_call) || thread.runtime_call != t_call.name.data()) return;
  const std::string_view function = thread.runtime_call;
  const bool unexplained = data.result != nullptr && *data.result != 0 && is_copy_or_fill(function) &&
                           driver_transfers(thread) == t_call.transfers_before;
  if (const Scope scope; scope && unexplained)
    shielded(*thread.runtime, [&] { explain_failure(thread, function, data); });
  thread.runtime_call = nullptr;
}

}  // namespace

bool wants_driver_call(std::string_view function) { return moves_bytes(function) || finds_global(function); }

void on_callback(void*, Domain domain, uint32_t, const CallbackData* data) {
  if (domain != Domain::driver && domain != Domain::runtime) return;  // others have other data
  ThreadState& thread = *(t_thread != nullptr ? t_thread : attach_thread());
  if (thread.runtime == nullptr || data->function == nullptr) return;
  const bool entering = data->moment == Moment::enter;
  if (domain == Domain::runtime) {
    entering ? enter_runtime(thread, *data) : leave_runtime(thread, *data);
  } else if (entering && moves_bytes(data->function)) {
    audit(thread, data->function);
  } else if (!entering && t_call.symbol != 0 && finds_global(data->function) && *data->result == 0) {
    t_call.lookup.note(data->function, *static_cast<const GetGlobal*>(data->parameters));
  }
}

}  // namespace memguard::cupti
