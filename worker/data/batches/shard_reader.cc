#include "worker/data/batches/shard_reader.h"

#include <utility>

#include "kvstore/base/status.h"

namespace kvtrain {

ShardReader::ShardReader(const Source& source, uint64_t seed, Wrap wrap, OnProgress on_progress)
    : source_(source), seed_(seed), wrap_(std::move(wrap)), on_progress_(std::move(on_progress)) {}

absl::Status ShardReader::Seek(size_t epoch, const DataShard& shard, uint64_t batch) {
  if (batches_ && epoch == epoch_ && shard == shard_ && batch >= next_) return SkipTo(batch);
  Close();
  batches_ = source_.Shuffled(shard, seed_, epoch);
  epoch_ = epoch;
  shard_ = shard;
  next_ = 0;
  KVTRAIN_TRY(SkipTo(batch));
  batches_ = wrap_(std::move(batches_));
  return absl::OkStatus();
}

absl::StatusOr<Batch> ShardReader::Next() {
  KVTRAIN_ASSIGN(const Batch batch, batches_->Next());
  if (batch.examples.empty())
    return absl::InternalError(absl::StrCat("shard ", shard_.rank, " has no batch ", next_));
  ++next_;
  return batch;
}

absl::Status ShardReader::SkipTo(uint64_t batch) {
  while (next_ < batch) {
    KVTRAIN_TRY(Next().status());
    if (on_progress_) on_progress_();
  }
  return absl::OkStatus();
}

}  // namespace kvtrain
