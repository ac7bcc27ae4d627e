#include "tests/cuda/gpus.h"

#include <algorithm>
#include <string_view>
#include <utility>

namespace kvtrain::stand_in {
namespace {

bool Covers(const Clock& later, const Clock& earlier) {
  return std::ranges::all_of(earlier, [&](const auto& entry) {
    const auto found = later.find(entry.first);
    return entry.second <= (found == later.end() ? 0 : found->second);
  });
}

}  // namespace

void Merge(const Clock& from, Clock& into) {
  for (const auto& [queue, tasks] : from) into[queue] = std::max(into[queue], tasks);
}

Gpus::Gpus() {
  for (int gpu = 0; gpu < kGpus; ++gpu) queues_.push_back({.gpu = gpu});
}

Gpus& Gpus::Get() {
  static Gpus& gpus = *new Gpus();
  return gpus;
}

Queue& Gpus::QueueOf(cudaStream_t stream, int gpu) {
  return stream == nullptr ? queues_[gpu] : *reinterpret_cast<Queue*>(stream);
}

Queue& Gpus::CurrentQueue(cudaStream_t stream, const std::string& call) {
  Queue& queue = QueueOf(stream);
  if (queue.gpu != Current()) Fault(call + " is given a stream of a GPU that is not current");
  return queue;
}

Clock Gpus::Now(Queue& queue) {
  Merge(awaited_, queue.clock);
  return queue.clock;
}

void Gpus::Enqueue(Queue& queue, Work work) {
  if (queue.capture) return queue.capture->push_back(std::move(work));
  queue.tasks.emplace_back(std::move(work), Now(queue));
  ++queue.clock[&queue];
}

void Gpus::RunThrough(const Clock& clock) {
  for (const auto& [queue, tasks] : clock) {
    while (queue->done < tasks) {
      const auto [work, before] = std::move(queue->tasks.front());
      queue->tasks.pop_front();
      RunThrough(before);
      ++queue->done;
      Execute(*queue, work, before);
    }
  }
}

// Two uses of an allocation race if either writes and neither comes after the other.
void Gpus::Execute(Queue& queue, const Work& work, const Clock& clock) {
  struct Use {
    Allocation* allocation;
    Access::Kind kind;
    std::string_view bytes;
    size_t hash;
  };
  std::vector<Use> uses;
  for (const Access& access : work.accesses()) {
    auto* const found = Find(access.address, access.bytes);
    if (found == nullptr)
      return Fault(work.name + " uses memory that is freed, or never was CUDA's");
    auto& [start, allocation] = *found;
    if (allocation.gpu != Allocation::kPinned && allocation.gpu != queue.gpu) {
      Fault(work.name + " uses the memory of another GPU");
    }
    const std::string_view bytes(start, access.kind == Access::kEither ? allocation.bytes : 0);
    uses.push_back({&allocation, access.kind, bytes, std::hash<std::string_view>()(bytes)});
  }
  work.run();
  Clock after = clock;
  after[&queue] = queue.done;
  for (const auto& [allocation, kind, bytes, hash] : uses) {
    const bool writes = kind == Access::kWrite || std::hash<std::string_view>()(bytes) != hash;
    if (!Covers(after, allocation->writes) || (writes && !Covers(after, allocation->reads))) {
      Fault(work.name + " races with work on another stream");
    }
    (writes ? allocation->writes : allocation->reads)[&queue] = queue.done;
  }
}

void Gpus::Wait(std::unique_lock<std::mutex>& lock, int gpu, const Clock& clock) {
  ++counts[gpu].waits;
  ++held_waits;
  changed.notify_all();
  changed.wait(lock, [this] { return !holds_waits; });
  --held_waits;
  RunThrough(clock);
  Merge(clock, awaited_);
}

bool Gpus::IsKnownDone(const Clock& clock) const { return Covers(awaited_, clock); }

Clock Gpus::AllWorkOf(int gpu) {
  Clock all;
  for (const Queue& queue : queues_) {
    if (queue.gpu == gpu) Merge(queue.clock, all);
  }
  return all;
}

std::pair<const char* const, Allocation>* Gpus::Find(const void* address, size_t bytes) {
  auto found = memory.upper_bound(static_cast<const char*>(address));
  if (found == memory.begin()) return nullptr;
  --found;
  const size_t offset = static_cast<const char*>(address) - found->first;
  return offset + bytes <= found->second.bytes ? &*found : nullptr;
}

}  // namespace kvtrain::stand_in

using kvtrain::stand_in::Access;
using kvtrain::stand_in::Gpus;

StandInCounts StandInCountsOf(int gpu) {
  const std::lock_guard lock(Gpus::Get().mutex);
  return Gpus::Get().counts.at(gpu);
}

const char* StandInTakeFaults() {
  static std::string taken;
  const std::lock_guard lock(Gpus::Get().mutex);
  taken = std::exchange(Gpus::Get().faults, {});
  return taken.c_str();
}

void StandInAdopt(int gpu, const void* memory, size_t bytes) {
  const std::lock_guard lock(Gpus::Get().mutex);
  Gpus::Get().memory[static_cast<const char*>(memory)] = {bytes, gpu};
}

void StandInDisown(int gpu, const void* memory) {
  StandInTouch(gpu, nullptr, memory, /*writes=*/true);
  const std::lock_guard lock(Gpus::Get().mutex);
  Gpus::Get().memory.erase(static_cast<const char*>(memory));
}

void StandInTouch(int gpu, cudaStream_t stream, const void* memory, bool writes) {
  Gpus& gpus = Gpus::Get();
  const std::lock_guard lock(gpus.mutex);
  auto& queue = gpus.QueueOf(stream, gpu);
  const Access access{memory, 1, writes ? Access::kWrite : Access::kRead};
  gpus.Enqueue(queue, {"the framework", [=] { return std::vector{access}; }, [] {}});
  gpus.RunThrough(gpus.Now(queue));
}

void StandInHoldWaits(bool holds) {
  const std::lock_guard lock(Gpus::Get().mutex);
  Gpus::Get().holds_waits = holds;
  Gpus::Get().changed.notify_all();
}

void StandInAwaitHeldWait() {
  std::unique_lock lock(Gpus::Get().mutex);
  Gpus::Get().changed.wait(lock, [] { return Gpus::Get().held_waits > 0; });
}

void StandInFailNextLaunch() {
  const std::lock_guard lock(Gpus::Get().mutex);
  Gpus::Get().fails_next_launch = true;
}
