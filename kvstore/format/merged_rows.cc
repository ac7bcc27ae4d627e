#include "kvstore/format/merged_rows.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <limits>
#include <optional>
#include <queue>
#include <span>
#include <tuple>
#include <utility>

#include "kvstore/base/progress.h"
#include "kvstore/base/status.h"
#include "kvstore/format/part_file.h"

namespace kvtrain {
namespace {

// What a cursor's buffers hold together, and the most that one of them reads at a time.
constexpr double kMergeBytes = 32 << 20;
constexpr size_t kMaxLocalRead = 256 << 10;
constexpr size_t kMaxRemoteRead = 4 << 20;

uint64_t BytesToRead(const SavedRows& saved, bool with_rows) {
  return saved.ids.bytes + saved.touched.bytes +
         (with_rows ? saved.rows.bytes + saved.state.bytes : 0);
}

// Goes through a run's rows, or through the ids that it drops, a buffer at a time.
class RunScanner {
 public:
  RunScanner(const RowRun& run, bool drops, bool with_rows) : run_(&run), drops_(drops) {
    const Extent dropped = run.saved.dropped_ids;
    saved_ = drops ? SavedRows{dropped.bytes / sizeof(int64_t), dropped} : run.saved;
    if (!with_rows) saved_.rows = saved_.state = {};
  }

  const RowRun& run() const { return *run_; }
  bool drops() const { return drops_; }
  uint64_t total_bytes() const { return BytesToRead(saved_, /*with_rows=*/true); }
  bool at_end() const { return next_ == ids_.size(); }
  int64_t id() const { return ids_[next_]; }

  absl::Status Start(double buffer_bytes) {
    const size_t most = blob::IsRemote(run_->path) ? kMaxRemoteRead : kMaxLocalRead;
    const size_t bytes = std::min(static_cast<size_t>(buffer_bytes), most);
    constexpr size_t kMinRead = 4 << 10;
    buffer_rows_ = 1 + std::max(bytes, kMinRead) / (total_bytes() / saved_.count);
    if (!run_->is_sorted) KVTRAIN_TRY(Sort());
    return Fill();
  }

  // Appends its present row and those after it, while their ids are below `limit`, its buffer lasts
  // and the batch has fewer than `max_rows`. Returns the last id.
  absl::StatusOr<int64_t> MoveTo(RowBatch& batch, int64_t limit, size_t max_rows, bool with_rows,
                                 bool with_touched) {
    const size_t first = next_;
    const size_t end = std::min(ids_.size(), first + max_rows - batch.size());
    size_t last = first;
    while (last + 1 < end && ids_[last + 1] < limit) ++last;
    const size_t count = last + 1 - first;
    batch.ids.insert(batch.ids.end(), &ids_[first], &ids_[first] + count);
    if (!touched_.empty()) {
      batch.touched.insert(batch.touched.end(), &touched_[first], &touched_[first] + count);
    } else if (with_touched) {
      batch.touched.resize(batch.size());
    }
    if (with_rows) AppendRows(first, count, batch);
    const int64_t last_id = ids_[last];
    next_ = last;
    KVTRAIN_TRY(Skip());
    return last_id;
  }

  absl::Status Skip() { return ++next_ == ids_.size() ? Fill() : absl::OkStatus(); }

 private:
  absl::Status Sort() {
    std::vector<int64_t> ids(saved_.count);
    KVTRAIN_TRY(run_->file->ReadAt(saved_.ids.offset, std::as_writable_bytes(std::span(ids))));
    order_.reserve(ids.size());
    for (const int64_t id : ids) order_.emplace_back(id, order_.size());
    std::ranges::sort(order_);
    return absl::OkStatus();
  }

  template <typename T>
  absl::Status ReadColumn(const Extent& column, size_t count, std::vector<T>& out) const {
    const size_t bytes = column.bytes / saved_.count;
    out.resize(count * bytes / sizeof(T));
    if (out.empty()) return absl::OkStatus();
    const std::span<std::byte> room = std::as_writable_bytes(std::span(out));
    if (run_->is_sorted) return run_->file->ReadAt(column.offset + read_ * bytes, room);
    for (size_t i = 0; i < count; ++i) {
      KVTRAIN_TRY(run_->file->ReadAt(column.offset + order_[read_ + i].second * bytes,
                                     room.subspan(i * bytes, bytes)));
    }
    return absl::OkStatus();
  }

  absl::Status Fill() {
    const std::optional<int64_t> before = ids_.empty() ? std::nullopt : std::optional(ids_.back());
    const size_t count = std::min<uint64_t>(buffer_rows_, saved_.count - read_);
    KVTRAIN_TRY(ReadColumn(saved_.ids, count, ids_));
    KVTRAIN_TRY(ReadColumn(saved_.touched, count, touched_));
    KVTRAIN_TRY(ReadColumn(saved_.rows, count, rows_));
    KVTRAIN_TRY(ReadColumn(saved_.state, count, state_));
    read_ += count;
    next_ = 0;
    NoteProgress();
    if (count == 0 || (before < ids_.front() &&
                       std::ranges::adjacent_find(ids_, std::greater_equal()) == ids_.end())) {
      return absl::OkStatus();
    }
    return checkpoint::Damaged(run_->path, "its ids are out of order, or one is saved twice");
  }

  void AppendRows(size_t first, size_t count, RowBatch& batch) const {
    const size_t row_bytes = rows_.size() / ids_.size();
    const size_t state_bytes = state_.size() / ids_.size();
    const std::byte* const rows = rows_.data() + first * row_bytes;
    if (row_bytes == batch.row_bytes) {
      batch.rows.insert(batch.rows.end(), rows, rows + count * row_bytes);
      return;
    }
    const size_t of_row = std::min(row_bytes, batch.row_bytes);
    const size_t of_state = std::min(state_bytes, batch.row_bytes - of_row);
    const size_t start = batch.rows.size();
    batch.rows.resize(start + count * batch.row_bytes);
    for (size_t i = 0; i < count; ++i) {
      std::byte* const out = batch.rows.data() + start + i * batch.row_bytes;
      std::copy_n(rows + i * row_bytes, of_row, out);
      std::copy_n(state_.data() + (first + i) * state_bytes, of_state, out + of_row);
    }
  }

  const RowRun* run_;
  bool drops_;
  SavedRows saved_;
  size_t buffer_rows_ = 0;
  // For a run that is not sorted: its ids in order, with their places.
  std::vector<std::pair<int64_t, uint64_t>> order_;
  uint64_t read_ = 0;

  std::vector<int64_t> ids_;
  std::vector<uint64_t> touched_;
  std::vector<std::byte> rows_;
  std::vector<std::byte> state_;
  size_t next_ = 0;
};

class MergingCursor final : public RowCursor {
 public:
  MergingCursor(std::span<const RowRun> runs, size_t row_bytes, bool with_rows)
      : row_bytes_(row_bytes), with_rows_(with_rows) {
    for (const RowRun& run : runs) {
      if (run.saved.count > 0) scanners_.emplace_back(run, /*drops=*/false, with_rows);
      if (run.saved.dropped_ids.bytes > 0) scanners_.emplace_back(run, /*drops=*/true, with_rows);
      with_touched_ |= run.saved.touched.bytes > 0;
    }
  }

  absl::Status Next(RowBatch& batch) override {
    if (!std::exchange(started_, true)) KVTRAIN_TRY(Start());
    batch.clear();
    batch.row_bytes = row_bytes_;
    const size_t max_rows = 1 + kRowBatchBytes / (sizeof(int64_t) + (with_rows_ ? row_bytes_ : 0));
    while (!heads_.empty() && batch.size() < max_rows) {
      const auto [id, age, index] = heads_.top();
      heads_.pop();
      RunScanner& scanner = scanners_[index];
      const bool is_superseded = last_id_ == id;
      if (is_superseded && last_age_ == age && !scanner.drops()) {
        return checkpoint::Damaged(scanner.run().path, absl::StrCat("row ", id, " is saved twice"));
      }
      last_id_ = id;
      last_age_ = age;
      if (is_superseded || scanner.drops()) {
        KVTRAIN_TRY(scanner.Skip());
      } else {
        const int64_t limit =
            heads_.empty() ? std::numeric_limits<int64_t>::max() : std::get<0>(heads_.top());
        KVTRAIN_ASSIGN(last_id_, scanner.MoveTo(batch, limit, max_rows, with_rows_, with_touched_));
      }
      if (!scanner.at_end()) heads_.emplace(scanner.id(), age, index);
    }
    return absl::OkStatus();
  }

 private:
  // An id, its run's age and its scanner.
  using Head = std::tuple<int64_t, size_t, size_t>;

  // Buffers are in proportion to their runs, so that all need about as many reads.
  absl::Status Start() {
    double total = 0;
    for (const RunScanner& scanner : scanners_) total += static_cast<double>(scanner.total_bytes());
    for (size_t i = 0; i < scanners_.size(); ++i) {
      RunScanner& scanner = scanners_[i];
      KVTRAIN_TRY(scanner.Start(kMergeBytes * static_cast<double>(scanner.total_bytes()) / total));
      heads_.emplace(scanner.id(), scanner.run().age, i);
    }
    return absl::OkStatus();
  }

  const size_t row_bytes_;
  const bool with_rows_;
  bool with_touched_ = false;
  std::vector<RunScanner> scanners_;
  bool started_ = false;
  std::priority_queue<Head, std::vector<Head>, std::greater<>> heads_;
  std::optional<int64_t> last_id_;
  size_t last_age_ = 0;
};

class MergedRows final : public RowSource {
 public:
  MergedRows(std::vector<RowRun> runs, size_t row_bytes)
      : runs_(std::move(runs)), row_bytes_(row_bytes) {}

  absl::StatusOr<uint64_t> Count() override {
    uint64_t count = 0;
    if (std::ranges::all_of(runs_, [](const RowRun& run) { return run.age == 0; })) {
      for (const RowRun& run : runs_) count += run.saved.count;
      return count;
    }
    const std::unique_ptr<RowCursor> cursor = Open(Columns::kIds);
    for (RowBatch batch;; count += batch.size()) {
      KVTRAIN_TRY(cursor->Next(batch));
      if (batch.size() == 0) return count;
    }
  }

  std::unique_ptr<RowCursor> Open(Columns columns) override {
    return std::make_unique<MergingCursor>(runs_, row_bytes_, columns == Columns::kAll);
  }

  absl::StatusOr<std::vector<int64_t>> Dropped() override { return std::vector<int64_t>(); }

 private:
  const std::vector<RowRun> runs_;
  const size_t row_bytes_;
};

}  // namespace

std::unique_ptr<RowSource> MergeRuns(std::vector<RowRun> runs, size_t row_bytes) {
  return std::make_unique<MergedRows>(std::move(runs), row_bytes);
}

}  // namespace kvtrain
