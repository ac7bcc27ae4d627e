#include "tests/support/distant_compute.h"

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "kernels/cpu/cpu_compute.h"

namespace kvtrain {
namespace {

using Work = std::function<void()>;

// Memory that can be touched only within Open(), and is never reused.
class GuardedMemory {
 public:
  GuardedMemory()
      : start_(static_cast<char*>(mmap(nullptr, kBytes, PROT_NONE,
                                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))) {}
  GuardedMemory(const GuardedMemory&) = delete;
  GuardedMemory& operator=(const GuardedMemory&) = delete;
  ~GuardedMemory() { munmap(start_, kBytes); }

  void* Allocate(size_t bytes) {
    const std::lock_guard lock(mutex);
    used_ += (bytes / 256 + 1) * 256;
    if (used_ > kBytes) std::abort();
    return start_ + kBytes - used_;
  }

  void Open(const Work& work) {
    const std::lock_guard lock(mutex);
    if (depth_++ == 0) mprotect(start_, kBytes, PROT_READ | PROT_WRITE);
    work();
    if (--depth_ == 0) mprotect(start_, kBytes, PROT_NONE);
  }

  // Also guards the streams.
  std::recursive_mutex mutex;

 private:
  static constexpr size_t kBytes = 64 << 20;

  char* const start_;
  size_t used_ = 0;
  int depth_ = 0;
};

class LazyStream final : public Device {
 public:
  explicit LazyStream(GuardedMemory& memory) : memory_(memory) {}

  // Returns how much work has been queued so far.
  size_t Queue(Work work) {
    const std::lock_guard lock(memory_.mutex);
    if (recording_ != nullptr) {
      recording_->push_back(std::move(work));
    } else {
      waiting_.push_back(std::move(work));
    }
    return done_ + waiting_.size();
  }

  void RunUpTo(size_t count) {
    memory_.Open([&] {
      for (; done_ < count; ++done_) {
        waiting_.front()();
        waiting_.pop_front();
      }
    });
  }

  void Await(const Work& work) {
    const std::lock_guard lock(memory_.mutex);
    if (recording_ != nullptr) std::abort();
    RunUpTo(Queue(work));
  }

  std::vector<Work> Capture(const Work& queue_work) {
    const std::lock_guard lock(memory_.mutex);
    std::vector<Work> recorded;
    recording_ = &recorded;
    queue_work();
    recording_ = nullptr;
    return recorded;
  }

  void* Allocate(size_t bytes) override {
    Synchronize();
    return memory_.Allocate(bytes);
  }
  void Free(void* /*memory*/) override {}

  void Upload(const void* host, size_t bytes, void* out) override {
    Queue(
        [copy = Snapshot(host, bytes), out] { HostDevice().Copy(copy.data(), copy.size(), out); });
  }
  void Download(const void* memory, size_t bytes, void* host_out) override {
    Await([&] { HostDevice().Copy(memory, bytes, host_out); });
  }
  void Copy(const void* memory, size_t bytes, void* out) override {
    Queue([=] { HostDevice().Copy(memory, bytes, out); });
  }
  std::unique_ptr<Readback> Encode(const Codec& codec, const StridedValues& values,
                                   float* residual) override {
    return Defer([=] { return HostDevice().Encode(codec, values, residual); });
  }
  std::unique_ptr<Readback> Checksum(const StridedValues& values) override {
    return Defer([=] { return HostDevice().Checksum(values); });
  }
  void Decode(const Codec& codec, const void* host_in, const StridedValues& out, float* view,
              const DecodeOptions& options) override {
    const size_t bytes = host_in == nullptr ? 0 : EncodedBytes(codec.encoding, out.count);
    Queue([=, copy = Snapshot(host_in, bytes)] {
      HostDevice().Decode(codec, copy.empty() ? nullptr : copy.data(), out, view, options);
    });
  }
  void WaitFor(intptr_t stream) override { Follow(Of(stream)); }
  void MakeWait(intptr_t stream) override { Of(stream).Follow(*this); }
  intptr_t StreamHandle() override { return reinterpret_cast<intptr_t>(this); }
  void Synchronize() override {
    Await([] {});
  }
  std::string Error() override { return {}; }

 private:
  struct LazyReadback final : Readback {
    EncodeCounts Finish(void* host_out) override {
      stream->RunUpTo(end);
      return (*real)->Finish(host_out);
    }

    LazyStream* stream = nullptr;
    size_t end = 0;
    std::shared_ptr<std::unique_ptr<Readback>> real = std::make_shared<std::unique_ptr<Readback>>();
  };

  static LazyStream& Of(intptr_t handle) {
    return *reinterpret_cast<LazyStream*>(handle);  // NOLINT(performance-no-int-to-ptr)
  }

  void Follow(LazyStream& leader) {
    Queue([&leader, end = leader.Queue([] {})] { leader.RunUpTo(end); });
  }

  std::unique_ptr<Readback> Defer(const std::function<std::unique_ptr<Readback>()>& start) {
    auto readback = std::make_unique<LazyReadback>();
    readback->stream = this;
    readback->end = Queue([start, real = readback->real] { *real = start(); });
    return readback;
  }

  std::vector<char> Snapshot(const void* host, size_t bytes) {
    const std::lock_guard lock(memory_.mutex);
    if (recording_ != nullptr) std::abort();
    return {static_cast<const char*>(host), static_cast<const char*>(host) + bytes};
  }

  GuardedMemory& memory_;
  std::deque<Work> waiting_;
  size_t done_ = 0;
  std::vector<Work>* recording_ = nullptr;
};

class LazyPrimitive final : public Primitive {
 public:
  LazyPrimitive(LazyStream& stream, std::shared_ptr<Primitive> real)
      : stream_(stream), real_(std::move(real)) {}

  void Forward(const Operands& operands, bool training) override {
    stream_.Queue([=, real = real_] { real->Forward(operands, training); });
  }
  void Backward(const Operands& operands) override {
    stream_.Queue([=, real = real_] { real->Backward(operands); });
  }

 private:
  LazyStream& stream_;
  const std::shared_ptr<Primitive> real_;
};

class ReplayedGraph final : public Graph {
 public:
  ReplayedGraph(LazyStream& stream, LazyStream& follower, Work work)
      : stream_(stream), follower_(follower), work_(std::move(work)) {}

  void Run(size_t variant) override {
    const auto [entry, is_new] = recordings_.try_emplace(variant);
    std::vector<Work>& recording = entry->second;
    if (is_new) work_();
    if (!is_new && recording.empty()) recording = stream_.Capture(work_);
    for (const Work& work : recording) stream_.Queue(work);
    end_ = stream_.Queue([] {});
  }

  void ReleaseToStore() override {
    follower_.Queue([&stream = stream_, end = end_] { stream.RunUpTo(end); });
  }

 private:
  LazyStream& stream_;
  LazyStream& follower_;
  const Work work_;
  std::map<size_t, std::vector<Work>> recordings_;
  size_t end_ = 0;
};

class DistantCompute final : public Compute {
 public:
  Device& device() override { return stream_; }
  Device& store_device() override { return store_stream_; }

  void Run(const ops::Kernel& kernel) override {
    stream_.Queue([this, kernel] { cpu_->Run(kernel); });
  }
  void Multiply(const Matrix& a, const Matrix& b, float* out) override {
    stream_.Queue([this, a, b, out] { cpu_->Multiply(a, b, out); });
  }
  void GroupIds(const uint64_t* ids, size_t count, IdGroups& groups) override {
    // Enough that the CPU adds no memory of its own.
    groups.Reserve(stream_, count, 2 * count * sizeof(uint64_t));
    stream_.Await([&] { cpu_->GroupIds(ids, count, groups); });
  }
  std::unique_ptr<Primitive> Prepare(const PrimitiveSpec& spec, const Shape& input,
                                     size_t batch) override {
    stream_.Synchronize();
    return std::make_unique<LazyPrimitive>(stream_, cpu_->Prepare(spec, input, batch));
  }
  std::unique_ptr<Graph> Capture(Work work) override {
    return std::make_unique<ReplayedGraph>(stream_, store_stream_, std::move(work));
  }

 private:
  const std::unique_ptr<Compute> cpu_ = cpu::MakeCompute(1);
  GuardedMemory memory_;
  LazyStream stream_{memory_};
  LazyStream store_stream_{memory_};
};

class DistantGroup final : public ComputeGroup {
 public:
  using ComputeGroup::ComputeGroup;

  void Reduce(float* const* buffers, size_t count) override {
    std::vector<float> values(count);
    for (size_t i = 1; i < size(); ++i) {
      (*this)[i].store_device().Download(buffers[i], count * sizeof(float), values.data());
      (*this)[0].store_device().Decode(
          {}, values.data(), StridedValues::OfFloats(buffers[0], count), buffers[0], {.add = true});
    }
  }

  void Broadcast(float* const* buffers, size_t count) override {
    std::vector<float> values(count);
    for (size_t i = 1; i < size(); ++i) {
      (*this)[0].device().Download(buffers[0], count * sizeof(float), values.data());
      (*this)[i].device().Upload(values.data(), count * sizeof(float), buffers[i]);
    }
  }
};

}  // namespace

std::unique_ptr<ComputeGroup> MakeDistantGroup(size_t count) {
  ComputeGroup::Members members(count);
  for (auto& member : members) member = std::make_unique<DistantCompute>();
  return std::make_unique<DistantGroup>(std::move(members));
}

}  // namespace kvtrain
