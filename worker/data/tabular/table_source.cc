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

// Enough that a file which is sorted by its label still mixes.
constexpr size_t kBlocksAtOnce = 16;

// Any kBlocksAtOnce in a row come from as many different stretches of the data. A plain shuffle
// would leave long runs without any of a rare class, if the files are sorted by it.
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

// Of a block's examples on one side of the holdout, `take` after the first `skip`.
struct Piece {
  const Corpus::Block* block;
  uint64_t skip;
  uint64_t take;
};

class PieceReader {
 public:
  static absl::StatusOr<PieceReader> Open(const LabelledCorpus& tables, const Piece& piece) {
    const Layout& layout = tables.corpus.files[piece.block->file];
    Names wanted = tables.schema.names();
    wanted.push_back(tables.schema.label());
    KVTRAIN_ASSIGN(std::vector<size_t> places, layout.Places(wanted));
    KVTRAIN_ASSIGN(RowReader rows, RowReader::Open(layout, piece.block->start));
    return PieceReader{std::move(rows), std::move(places), tables.marks[piece.block->file], piece,
                       piece.block->first};
  }

  absl::Status Read(const LabelledCorpus& tables, const Holdout& side, Labels& labels,
                    Example& example) {
    for (;;) {
      KVTRAIN_ASSIGN(const bool found, rows.Next());
      if (!found) return rows.Here(Invalid("the file has become shorter since training began"));
      if (!side.Has(record++)) continue;
      if (left.skip == 0) break;
      --left.skip;
    }
    --left.take;
    KVTRAIN_TRY(rows.Here(labels.Read(rows.cells()[places.back()], example, marks.back())));
    if (tables.target_fences) example.target = tables.target_fences->Limit(example.target);
    return rows.Here(tables.schema.Encode(rows.cells(), places, marks, example));
  }

  RowReader rows;
  // Of the schema's columns, and then of the label.
  std::vector<size_t> places;
  std::span<const DecimalMark> marks;
  Piece left;
  uint64_t record;
};

class StreamedBatches final : public Batches {
 public:
  // With a `random` it shuffles.
  StreamedBatches(const LabelledCorpus& tables, const Holdout& side, std::vector<Piece> pieces,
                  size_t batch_size, std::optional<Random> random, size_t buffer_records)
      : tables_(tables),
        side_(side),
        labels_(tables.labels),
        pieces_(std::move(pieces)),
        batch_size_(batch_size),
        random_(random),
        buffer_records_(random ? buffer_records : 1),
        batch_(tables.Form()) {}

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
  bool HasMore() const { return opened_ < pieces_.size() || !readers_.empty(); }

  absl::Status Read(Example& example) {
    while (readers_.size() < (random_ ? kBlocksAtOnce : 1) && opened_ < pieces_.size()) {
      KVTRAIN_ASSIGN(PieceReader reader, PieceReader::Open(tables_, pieces_[opened_++]));
      readers_.push_back(std::move(reader));
    }
    const auto reader = readers_.begin() + static_cast<ptrdiff_t>(turn_++ % readers_.size());
    KVTRAIN_TRY(reader->Read(tables_, side_, labels_, example));
    if (reader->left.take == 0) readers_.erase(reader);
    return absl::OkStatus();
  }

  const LabelledCorpus& tables_;
  const Holdout& side_;
  Labels labels_;
  const std::vector<Piece> pieces_;
  const size_t batch_size_;
  std::optional<Random> random_;
  const size_t buffer_records_;

  size_t opened_ = 0;
  size_t turn_ = 0;
  std::vector<PieceReader> readers_;
  std::vector<Example> buffer_;
  Dataset batch_;
  std::vector<size_t> examples_;
};

class TableSource final : public Source {
 public:
  TableSource(std::shared_ptr<const LabelledCorpus> tables, Holdout side, size_t buffer_records)
      : tables_(std::move(tables)), side_(side), buffer_records_(buffer_records) {}

  size_t size() const override { return side_.Before(tables_->corpus.records()); }

  std::unique_ptr<Batches> Shuffled(const DataShard& share, uint64_t seed,
                                    size_t epoch) const override {
    const Random random = Random(seed).Fork(epoch + 1);
    const std::vector<size_t> order = MixedOrder(tables_->corpus.blocks.size(), random);
    return std::make_unique<StreamedBatches>(*tables_, side_, PiecesOf(share, order),
                                             share.batch_size, random.Fork(share.rank),
                                             buffer_records_);
  }

  size_t ShuffledCount(const DataShard& share) const override {
    const auto [first, end] = share.RunOf(size());
    return DivideRoundingUp(end - first, share.batch_size);
  }

  std::unique_ptr<Batches> InOrder(const DataShard& share) const override {
    std::vector<size_t> order(tables_->corpus.blocks.size());
    std::iota(order.begin(), order.end(), 0);
    return std::make_unique<StreamedBatches>(*tables_, side_, PiecesOf(share, order),
                                             share.batch_size, std::nullopt, buffer_records_);
  }

 private:
  // The worker's run of the examples, as they come with the blocks in that order.
  std::vector<Piece> PiecesOf(const DataShard& share, const std::vector<size_t>& order) const {
    const auto [first, end] = share.RunOf(size());
    std::vector<Piece> pieces;
    uint64_t passed = 0;
    for (const size_t index : order) {
      const Corpus::Block& block = tables_->corpus.blocks[index];
      const uint64_t count = side_.Before(block.first + block.count) - side_.Before(block.first);
      const uint64_t from = std::max<uint64_t>(first, passed);
      const uint64_t to = std::min<uint64_t>(end, passed + count);
      if (from < to) pieces.push_back({&block, from - passed, to - from});
      passed += count;
    }
    return pieces;
  }

  const std::shared_ptr<const LabelledCorpus> tables_;
  const Holdout side_;
  const size_t buffer_records_;
};

}  // namespace

Dataset LabelledCorpus::Form() const {
  return {.fields = schema.columns().size(), .numbers_each = schema.numeric_columns()};
}

std::shared_ptr<const Source> StreamTables(std::shared_ptr<const LabelledCorpus> tables,
                                           Holdout side, size_t buffer_records) {
  return std::make_shared<TableSource>(std::move(tables), side, buffer_records);
}

}  // namespace kvtrain
