#pragma once

// If set, the neighbour calls this before it forwards cuMemcpyDtoH.
extern "C" void (*neighbour_inside_download)();
