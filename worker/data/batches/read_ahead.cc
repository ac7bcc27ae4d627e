#include "worker/data/batches/read_ahead.h"

#include <array>
#include <condition_variable>
#include <mutex>
#include <numeric>
#include <optional>
#include <thread>
#include <vector>

#include "kvstore/base/status.h"
#include "worker/data/batches/batch_part.h"

namespace kvtrain {
namespace {

class BatchesAhead final : public Batches {
 public:
  BatchesAhead(std::unique_ptr<Batches> batches, size_t processors, CopyBatch copy)
      : batches_(std::move(batches)),
        processors_(processors),
        copy_(std::move(copy)),
        thread_([this] { Run(); }) {}

  ~BatchesAhead() override {
    Change([this] { stopping_ = true; });
    thread_.join();
  }

  absl::StatusOr<Batch> Next() override {
    std::unique_lock lock(mutex_);
    released_ = taken_;
    changed_.notify_all();
    changed_.wait(lock, [this] { return filled_ > taken_ || end_; });
    if (filled_ == taken_) {
      KVTRAIN_TRY(*end_);
      return Batch();
    }
    const Slot& slot = slots_[taken_++ % slots_.size()];
    return Batch{&slot.data, slot.examples,
                 filled_ > taken_ ? &slots_[taken_ % slots_.size()].data : nullptr};
  }

 private:
  struct Slot {
    Dataset data;
    std::vector<size_t> examples;
  };

  template <typename Edit>
  void Change(Edit edit) {
    const std::lock_guard lock(mutex_);
    edit();
    changed_.notify_all();
  }

  void Run() {
    while (AwaitFreeSlot()) {
      const absl::StatusOr<Batch> batch = batches_->Next();
      if (!batch.ok() || batch->examples.empty()) return Change([&] { end_ = batch.status(); });
      Fill(*batch, slots_[filled_ % slots_.size()]);
      Change([this] { ++filled_; });
    }
  }

  bool AwaitFreeSlot() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return stopping_ || filled_ - released_ < slots_.size(); });
    return !stopping_;
  }

  void Fill(const Batch& batch, Slot& slot) const {
    if (copy_) {
      copy_(batch, slot.data);
    } else {
      slot.data.ClearLike(*batch.data);
      slot.data.Append(*batch.data, batch.examples);
    }
    slot.examples.resize(batch.examples.size());
    std::iota(slot.examples.begin(), slot.examples.end(), 0);
    slot.data.merged.resize(processors_);
    for (size_t i = 0; i < processors_; ++i) {
      slot.data.merged[i].Assign(slot.data, BatchPart{i, processors_}.Of(slot.examples));
    }
  }

  const std::unique_ptr<Batches> batches_;
  const size_t processors_;
  const CopyBatch copy_;
  std::array<Slot, 3> slots_;

  std::mutex mutex_;
  std::condition_variable changed_;
  // These count batches. The caller is using the batch that is taken and not yet released.
  size_t filled_ = 0;
  size_t taken_ = 0;
  size_t released_ = 0;
  std::optional<absl::Status> end_;
  bool stopping_ = false;

  std::thread thread_;
};

}  // namespace

std::unique_ptr<Batches> ReadAhead(std::unique_ptr<Batches> batches, size_t processors,
                                   CopyBatch copy) {
  return std::make_unique<BatchesAhead>(std::move(batches), processors, std::move(copy));
}

}  // namespace kvtrain
