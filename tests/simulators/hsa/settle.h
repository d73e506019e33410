#pragma once

// Returns when no completion handler is running or due. The real HSA layer has no such call.
extern "C" void hsa_standin_settle();
