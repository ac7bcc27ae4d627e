// What a test asks of the stand-in for the CUDA runtime. The functions are C's, for Python's
// ctypes.
//
// The stand-in has two GPUs, whose memory is the host's and whose kernels run in their CPU form. It
// puts off all work until something rightly waits for it. It shows whether the calls keep CUDA's
// rules and how many there are, and nothing about speed or about the code that nvcc generates.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

extern "C" {

// Of one GPU, since the process started.
struct StandInCounts {
  uint64_t launches;
  uint64_t copies;
  // By any thread. Freeing memory is one too.
  uint64_t waits;
  // Of pinned memory and of the GPU's.
  uint64_t allocations;
  uint64_t frees;
};

StandInCounts StandInCountsOf(int gpu);
// The rules that have been broken since the last call, one on each line. Valid until the next call.
const char* StandInTakeFaults();

// These three stand for a framework that shares the GPU. The first makes the host's memory that of
// a GPU. The second ends that, as when a caching allocator hands the memory to its stream's next
// user. The third does at once, in the order of `stream`, what a kernel on that memory would.
void StandInAdopt(int gpu, const void* memory, size_t bytes);
void StandInDisown(int gpu, const void* memory);
void StandInTouch(int gpu, cudaStream_t stream, const void* memory, bool writes);

// While set, no wait returns.
void StandInHoldWaits(bool holds);
// Returns once a wait is being held.
void StandInAwaitHeldWait();
void StandInFailNextLaunch();
}
