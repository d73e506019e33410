// Overhearing the driver's asserts. The listener is linked in, so that the cases can ask what it heard.
#include <dlfcn.h>

#include "interpose/frontends/cuda/assert_text.h"
#include "tests/support/cuda_calls.h"
#include "tests/support/kernels.h"

using namespace memguard::test;

CASE_AND_TWIN(many_threads_assert) {
  end_process_after_case();
  use_device(0);
  memguard::cuda::listen_for_asserts(dlsym(dlopen("libcuda.so.1", RTLD_LAZY), "cuCtxGetDevice"));
  unsigned ok = faulty ? 0 : 1;
  void* arguments[] = {&ok};
  OK(cuLaunchKernel(load_function(kAssert), 1, 1, 1, 1024, 1, 1, 0, nullptr, arguments, nullptr));
  note("result", cuCtxSynchronize());
  if (const auto heard = memguard::cuda::take_failed_assert()) {
    note("file", heard->file.c_str());
    note_unsigned("line", heard->line);
    note("function", heard->function.c_str());
    note("condition", heard->condition.c_str());
  }
  CHECK(!memguard::cuda::take_failed_assert());
}
