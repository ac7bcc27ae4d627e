// The runtime's calls for devices, memory, streams, events and graphs, and two of the driver's.
#include <cuda.h>
#include <dlfcn.h>
#include <sys/mman.h>

#include <cstring>
#include <string_view>
#include <utility>

#include "tests/cuda/gpus.h"

using kvtrain::stand_in::Access;
using kvtrain::stand_in::Allocation;
using kvtrain::stand_in::Clock;
using kvtrain::stand_in::Gpus;
using kvtrain::stand_in::Queue;
using kvtrain::stand_in::Work;

struct CUevent_st {
  int gpu;
  Clock clock;
};

struct CUgraph_st {
  std::vector<Work> work;
};

struct CUgraphExec_st : CUgraph_st {};

namespace {

constexpr size_t kGpuBytes = size_t{16} << 30;

// Holds the stand-in's mutex.
struct Locked {
  Gpus* operator->() { return &Gpus::Get(); }

  std::unique_lock<std::mutex> lock{Gpus::Get().mutex};
};

cudaError_t Allocate(void** memory, size_t bytes, int gpu) {
  if (bytes > kGpuBytes) return Gpus::last_error = cudaErrorMemoryAllocation;
  *memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  // NaNs, so that nobody can rely on zeros.
  std::memset(*memory, 0xff, bytes);
  Locked gpus;
  gpus->memory[static_cast<char*>(*memory)] = {bytes, gpu};
  ++gpus->counts[Gpus::Current()].allocations;
  return cudaSuccess;
}

// As CUDA's, it waits for the whole GPU. The addresses are never used again.
cudaError_t Free(void* memory) {
  if (memory == nullptr) return cudaSuccess;
  Locked gpus;
  gpus->Wait(gpus.lock, Gpus::Current(), gpus->AllWorkOf(Gpus::Current()));
  const auto freed = gpus->memory.extract(static_cast<char*>(memory));
  if (freed.empty()) {
    gpus->Fault("memory is freed twice, or never was CUDA's");
    return cudaErrorInvalidValue;
  }
  ++gpus->counts[Gpus::Current()].frees;
  const void* const unreadable =
      mmap(memory, freed.mapped().bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
  return unreadable == memory ? cudaSuccess : cudaErrorUnknown;
}

size_t HashOf(const void* memory, size_t bytes) {
  return std::hash<std::string_view>()({static_cast<const char*>(memory), bytes});
}

}  // namespace

extern "C" {

// The GPU library finds the driver and cuBLAS at run time. The linker sends those calls here.
void* __real_dlopen(const char* name, int flags);
void* __real_dlsym(void* library, const char* name);

void* __wrap_dlopen(const char* name, int flags) {
  return __real_dlopen(std::string_view(name) == "libcuda.so.1" ? "libkvtrain_cuda.so" : name,
                       flags);
}

void* __wrap_dlsym(void* library, const char* name) {
  void* own = __real_dlsym(__real_dlopen("libkvtrain_cuda.so", RTLD_NOW), name);
  return own != nullptr ? own : __real_dlsym(library, name);
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = reinterpret_cast<CUcontext>(intptr_t{Gpus::chosen + 1});
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  Gpus::chosen = static_cast<int>(reinterpret_cast<intptr_t>(context)) - 1;
  return CUDA_SUCCESS;
}

cudaError_t cudaGetLastError() { return std::exchange(Gpus::last_error, cudaSuccess); }

cudaError_t cudaGetDeviceCount(int* count) {
  *count = kvtrain::stand_in::kGpus;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int gpu) {
  if (gpu < 0 || gpu >= kvtrain::stand_in::kGpus) return Gpus::last_error = cudaErrorInvalidDevice;
  Gpus::chosen = gpu;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* gpu) {
  *gpu = Gpus::Current();
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*gpu*/) {
  *properties = {};
  std::strcpy(properties->name, "stand-in");
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *free = *total = kGpuBytes;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  return Allocate(memory, bytes, Gpus::Current());
}

cudaError_t cudaHostAlloc(void** memory, size_t bytes, unsigned /*flags*/) {
  return Allocate(memory, bytes, Allocation::kPinned);
}

cudaError_t cudaFree(void* memory) { return Free(memory); }
cudaError_t cudaFreeHost(void* memory) { return Free(memory); }

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  Locked gpus;
  Queue& queue = gpus->CurrentQueue(stream, "a copy");
  ++gpus->counts[queue.gpu].copies;
  const auto* source = gpus->Find(from, bytes);
  if (source == nullptr || gpus->Find(to, bytes) == nullptr) {
    gpus->Fault("a copy names memory that is neither pinned nor a GPU's");
    return cudaSuccess;
  }
  const size_t watched = source->second.gpu == Allocation::kPinned ? bytes : 0;
  gpus->Enqueue(
      queue,
      {"a copy",
       [=] {
         return std::vector<Access>{{from, bytes, Access::kRead}, {to, bytes, Access::kWrite}};
       },
       [=, hash = HashOf(from, watched)] {
         if (HashOf(from, watched) != hash) {
           Gpus::Get().Fault("pinned memory is reused before a copy has read it");
         }
         std::memmove(to, from, bytes);
       }});
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* memory, int value, size_t bytes, cudaStream_t stream) {
  Locked gpus;
  Queue& queue = gpus->CurrentQueue(stream, "a memset");
  ++gpus->counts[queue.gpu].launches;
  gpus->Enqueue(queue, {"a memset",
                        [=] {
                          return std::vector<Access>{{memory, bytes, Access::kWrite}};
                        },
                        [=] { std::memset(memory, value, bytes); }});
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  *stream = reinterpret_cast<cudaStream_t>(&Locked()->NewQueue());
  return cudaSuccess;
}

// Its work still runs when something waits for it.
cudaError_t cudaStreamDestroy(cudaStream_t /*stream*/) { return cudaSuccess; }

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  Locked gpus;
  Queue& queue = gpus->QueueOf(stream);
  if (queue.capture) gpus->Fault("a stream is waited for during its capture");
  gpus->Wait(gpus.lock, queue.gpu, gpus->Now(queue));
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  Locked gpus;
  Queue& queue = gpus->QueueOf(stream);
  if (queue.capture) gpus->Fault("a capture waits for an event from outside it");
  Merge(event->clock, queue.clock);
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = new CUevent_st{Gpus::Current()};
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  Locked gpus;
  Queue& queue = gpus->QueueOf(stream);
  if (queue.gpu != event->gpu) gpus->Fault("an event is recorded on a stream of another GPU");
  if (queue.capture) gpus->Fault("an event is recorded during a capture");
  event->clock = gpus->Now(queue);
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return Locked()->IsKnownDone(event->clock) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  Locked gpus;
  gpus->Wait(gpus.lock, event->gpu, Clock(event->clock));
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  Locked()->CurrentQueue(stream, "a capture").capture.emplace();
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  *graph = new CUgraph_st{*std::exchange(Locked()->QueueOf(stream).capture, std::nullopt)};
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* made, cudaGraph_t graph,
                                          unsigned long long /*flags*/) {
  *made = new CUgraphExec_st{*graph};
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
  Locked gpus;
  Queue& queue = gpus->CurrentQueue(stream, "a graph's launch");
  ++gpus->counts[queue.gpu].launches;
  for (const Work& work : graph->work) gpus->Enqueue(queue, work);
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) {
  delete graph;
  return cudaSuccess;
}

}  // extern "C"
