// Python 3.13 and 3.14 export no traceback function, so their frames are read by the offsets that they
// publish for debuggers.
#pragma once

#include <string>

namespace memguard {

// The frames of the calling thread's own state, in the form of faulthandler's dump. Empty for any other
// release, and for a free-threaded build, where finding a line takes a lock.
std::string read_python_frames(void* thread);

}  // namespace memguard
