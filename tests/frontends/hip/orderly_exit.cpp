// Linked into every program that runs on AMD's runtime.
//
// hipDeviceSynchronize can return while the runtime's completion handler is still releasing commands. At
// exit, ROCm 6.3 destroys its devices before it stops that handler, which then crashes, with or without
// memguard. So the program waits for the handlers first.
#include "tests/simulators/hsa/settle.h"

namespace {

// It is destroyed before the runtime, which was loaded earlier.
const struct OrderlyExit {
  ~OrderlyExit() { hsa_standin_settle(); }
} orderly_exit;

}  // namespace
