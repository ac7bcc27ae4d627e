#include "worker/data/tabular/table_source.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "kernels/portable.h"
#include "worker/data/batches/distributed_sampler.h"

namespace kvtrain {
namespace {

// Reading this many blocks at once shuffles even a file that is sorted by its label.
constexpr size_t kBlocksAtOnce = 16;

// A stratified shuffle of the blocks: any kBlocksAtOnce in a row come from different stretches of
// the data. A plain shuffle would leave long runs without a rare class, if the files are sorted by
// it.
std::vector<size_t> MixedOrder(size_t blocks, const Random& random) {
  std::vector<size_t> order(blocks);
  Shuffle(random, order);
  std::vector<size_t> stretch_order(kBlocksAtOnce);
  Shuffle(random.Fork(blocks), stretch_order);
  std::vector<size_t> taken(kBlocksAtOnce);
  std::vector<size_t> turns(blocks);
  for (const size_t block : order) {
    const size_t stretch = block * kBlocksAtOnce / blocks;
    turns[block] = taken[stretch]++ * kBlocksAtOnce + stretch_order[stretch];
  }
  std::sort(order.begin(), order.end(), [&](size_t a, size_t b) { return turns[a] < turns[b]; });
  return order;
}

class StreamedBatches final : public Batches {
 public:
  // With a `random` it shuffles.
  StreamedBatches(const TabularDataset& tables, const Holdout& side, std::vector<BlockRange> ranges,
                  size_t batch_size, std::optional<Random> random, size_t buffer_records)
      : tables_(tables),
        side_(side),
        labels_(tables.labels),
        ranges_(std::move(ranges)),
        batch_size_(batch_size),
        random_(random),
        buffer_records_(random ? buffer_records : 1),
        batch_(tables.EmptyDataset()) {}

  absl::StatusOr<Batch> Next() override {
    while (buffer_.size() < buffer_records_ && HasMore()) KVTRAIN_TRY(Read(buffer_.emplace_back()));
    batch_.ClearLike(batch_);
    while (batch_.size() < batch_size_ && !buffer_.empty()) {
      Example& chosen = buffer_[random_ ? random_->Below(buffer_.size()) : 0];
      batch_.Append(chosen);
      if (HasMore()) {
        KVTRAIN_TRY(Read(chosen));
      } else {
        std::swap(chosen, buffer_.back());
        buffer_.pop_back();
      }
    }
    examples_.resize(batch_.size());
    std::iota(examples_.begin(), examples_.end(), 0);
    return Batch{&batch_, examples_};
  }

 private:
  bool HasMore() const { return opened_ < ranges_.size() || !readers_.empty(); }

  absl::Status Read(Example& example) {
    while (readers_.size() < (random_ ? kBlocksAtOnce : 1) && opened_ < ranges_.size()) {
      KVTRAIN_ASSIGN(BlockReader reader,
                     BlockReader::Open(tables_, side_, ranges_[opened_++], random_.has_value()));
      readers_.push_back(std::move(reader));
    }
    const auto reader = readers_.begin() + static_cast<ptrdiff_t>(turn_++ % readers_.size());
    KVTRAIN_TRY(reader->Read(labels_, example));
    if (reader->at_end()) readers_.erase(reader);
    return absl::OkStatus();
  }

  const TabularDataset& tables_;
  const Holdout& side_;
  Labels labels_;
  const std::vector<BlockRange> ranges_;
  const size_t batch_size_;
  std::optional<Random> random_;
  const size_t buffer_records_;

  size_t opened_ = 0;
  size_t turn_ = 0;
  std::vector<BlockReader> readers_;
  std::vector<Example> buffer_;
  Dataset batch_;
  std::vector<size_t> examples_;
};

class TableSource final : public Source {
 public:
  TableSource(std::shared_ptr<const TabularDataset> tables, Holdout side, size_t buffer_records)
      : tables_(std::move(tables)), side_(side), buffer_records_(buffer_records) {}

  size_t size() const override { return side_.Before(tables_->record_index.records()); }

  std::unique_ptr<Batches> Shuffled(const DataShard& shard, uint64_t seed,
                                    size_t epoch) const override {
    const Random random = Random(seed).Fork(epoch + 1);
    const std::vector<size_t> order = MixedOrder(tables_->record_index.blocks.size(), random);
    return std::make_unique<StreamedBatches>(*tables_, side_, RangesOf(shard, order),
                                             shard.batch_size, random.Fork(shard.rank),
                                             buffer_records_);
  }

  size_t ShuffledCount(const DataShard& shard) const override {
    const auto [first, end] = shard.RangeOf(size());
    return DivideRoundingUp(end - first, shard.batch_size);
  }

  std::unique_ptr<Batches> InOrder(const DataShard& shard) const override {
    std::vector<size_t> order(tables_->record_index.blocks.size());
    std::iota(order.begin(), order.end(), 0);
    // One reader goes through all of a file's blocks.
    std::vector<BlockRange> ranges;
    for (const BlockRange& range : RangesOf(shard, order)) {
      if (!ranges.empty() && ranges.back().block->file == range.block->file) {
        ranges.back().take += range.take;
      } else {
        ranges.push_back(range);
      }
    }
    return std::make_unique<StreamedBatches>(*tables_, side_, std::move(ranges), shard.batch_size,
                                             std::nullopt, buffer_records_);
  }

 private:
  // The worker's range of the examples, when the blocks are read in `order`.
  std::vector<BlockRange> RangesOf(const DataShard& shard, const std::vector<size_t>& order) const {
    const auto [first, end] = shard.RangeOf(size());
    std::vector<BlockRange> ranges;
    uint64_t passed = 0;
    for (const size_t index : order) {
      const RecordIndex::Block& block = tables_->record_index.blocks[index];
      const uint64_t count = side_.Before(block.first + block.count) - side_.Before(block.first);
      const uint64_t from = std::max<uint64_t>(first, passed);
      const uint64_t to = std::min<uint64_t>(end, passed + count);
      if (from < to) ranges.push_back({&block, from - passed, to - from});
      passed += count;
    }
    return ranges;
  }

  const std::shared_ptr<const TabularDataset> tables_;
  const Holdout side_;
  const size_t buffer_records_;
};

}  // namespace

std::shared_ptr<const Source> StreamTables(std::shared_ptr<const TabularDataset> tables,
                                           Holdout side, size_t buffer_records) {
  return std::make_shared<TableSource>(std::move(tables), side, buffer_records);
}

}  // namespace kvtrain
