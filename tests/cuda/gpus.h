// The stand-in's streams and memory, and the rules that it holds their users to.
#pragma once

#include <array>
#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "tests/cuda/stand_in.h"

namespace kvtrain::stand_in {

constexpr int kGpus = 2;

struct Queue;
// A vector clock: for each stream, how many of its tasks come before some point.
using Clock = std::map<Queue*, uint64_t>;

struct Access {
  // With kEither, it counts as a write if the memory turns out to have changed.
  enum Kind : uint8_t { kRead, kWrite, kEither };

  const void* address;
  size_t bytes;
  Kind kind;
};

struct Work {
  std::string name;
  // Asked just before `run`, since a kernel may find its arguments in memory.
  std::function<std::vector<Access>()> accesses;
  std::function<void()> run;
};

// What a cudaStream_t points to.
struct Queue {
  int gpu = 0;
  // What its next task comes after.
  Clock clock;
  uint64_t done = 0;
  std::deque<std::pair<Work, Clock>> tasks;
  std::optional<std::vector<Work>> capture;
};

struct Allocation {
  static constexpr int kPinned = -1;

  size_t bytes = 0;
  // Or kPinned.
  int gpu = 0;
  Clock reads;
  Clock writes;
};

// Its methods need `mutex`.
class Gpus {
 public:
  static Gpus& Get();

  // This thread's device, or -1 before it has chosen one.
  static inline thread_local int chosen = -1;
  static inline thread_local cudaError_t last_error = cudaSuccess;
  static int Current() { return chosen < 0 ? 0 : chosen; }

  Queue& NewQueue() { return queues_.emplace_back(Queue{.gpu = Current()}); }
  // The null stream is the GPU's default one.
  Queue& QueueOf(cudaStream_t stream, int gpu = Current());
  // As QueueOf, for a call that needs the stream's GPU to be current.
  Queue& CurrentQueue(cudaStream_t stream, const std::string& call);
  // What work that is queued now comes after.
  Clock Now(Queue& queue);
  void Enqueue(Queue& queue, Work work);
  void RunThrough(const Clock& clock);

  // Counts a wait of this thread, and holds it if a test wants that.
  void Wait(std::unique_lock<std::mutex>& lock, int gpu, const Clock& clock);
  // Work is over, as far as a query can tell, only if something has waited for it.
  bool IsKnownDone(const Clock& clock) const;
  Clock AllWorkOf(int gpu);

  // Null unless one allocation holds all these bytes.
  std::pair<const char* const, Allocation>* Find(const void* address, size_t bytes);
  void Fault(const std::string& text) { faults += text + "\n"; }

  std::mutex mutex;
  std::map<const char*, Allocation> memory;
  std::array<StandInCounts, kGpus> counts{};
  std::string faults;
  bool fails_next_launch = false;
  bool holds_waits = false;
  int held_waits = 0;
  std::condition_variable changed;

 private:
  Gpus();
  void Execute(Queue& queue, const Work& work, const Clock& clock);

  // The default streams come first.
  std::deque<Queue> queues_;
  // What the host has waited for, and so all later work comes after.
  Clock awaited_;
};

void Merge(const Clock& from, Clock& into);

}  // namespace kvtrain::stand_in
