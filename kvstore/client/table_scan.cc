// Table::scan, which merges the partitions' rows by their ids.
#include <algorithm>
#include <cstring>
#include <functional>
#include <memory>
#include <optional>
#include <queue>
#include <utility>
#include <vector>

#include "kvstore/client/session.h"
#include "kvstore/kvstore.h"

namespace kvtrain {
namespace {

// The bytes of one page from each partition. A scan holds at most two from each.
constexpr size_t kScanPagesBytes = 16 << 20;

// Asks one partition for the rows that follow an id.
class ScanPage final : public Operation {
 public:
  ScanPage(Key& table, uint32_t partition, std::optional<int64_t> after) {
    Reset(proto::Request::EXCHANGE, &table);
    parts.push_back({partition});
    const size_t rows = kScanPagesBytes / table.layout.partitions() / EntryBytes();
    pull =
        PullSpec{.subject = proto::Pull::SCAN, .after = after, .limit = std::max<size_t>(1, rows)};
  }

  // The frame is copied, since it may lie in the server's shared memory.
  absl::Status Absorb(const Part& /*part*/, const proto::Reply& /*reply*/,
                      const Bytes& frame) override {
    const size_t count = frame.size() / EntryBytes();
    ids.resize(count);
    rows.resize(count * key->layout.row_width());
    if (count > 0) {
      std::memcpy(ids.data(), frame.data(), count * sizeof(int64_t));
      std::memcpy(rows.data(), frame.data() + count * sizeof(int64_t), rows.size() * sizeof(float));
    }
    const bool rises = std::ranges::adjacent_find(ids, std::greater_equal()) == ids.end() &&
                       (ids.empty() || !pull->after || ids.front() > *pull->after);
    if (rises && frame.size() == count * EntryBytes()) return absl::OkStatus();
    return absl::DataLossError(key->layout.Label() + ": a server's reply does not fit the scan");
  }

  std::vector<int64_t> ids;
  std::vector<float> rows;

 private:
  size_t EntryBytes() const { return sizeof(int64_t) + key->layout.row_width() * sizeof(float); }
};

}  // namespace

class TableScan::Merger {
 public:
  Merger(std::shared_ptr<Session> session, Key& table, size_t batch_size)
      : session_(std::move(session)),
        table_(table),
        batch_size_(batch_size),
        partitions_(table.layout.partitions()) {}

  absl::StatusOr<TableContents> Next() {
    TableContents batch;
    if (status_.ok()) status_ = Fill(batch);
    KVTRAIN_TRY(status_);
    return batch;
  }

 private:
  struct Partition {
    // Null before the first page. An empty page is the last.
    std::shared_ptr<ScanPage> page;
    size_t position = 0;
    std::shared_ptr<ScanPage> next_page;
  };
  // A partition's next id, and the partition.
  using Head = std::pair<int64_t, uint32_t>;

  absl::Status Fill(TableContents& batch) {
    for (uint32_t index = 0; index < partitions_.size(); ++index) {
      if (!partitions_[index].page) KVTRAIN_TRY(TurnPage(index));
    }
    const size_t width = table_.layout.row_width();
    while (batch.ids.size() < batch_size_ && !heads_.empty()) {
      const auto [id, index] = heads_.top();
      heads_.pop();
      Partition& partition = partitions_[index];
      const float* const row = &partition.page->rows[partition.position * width];
      batch.ids.push_back(static_cast<uint64_t>(id));
      batch.rows.insert(batch.rows.end(), row, row + width);
      if (++partition.position < partition.page->ids.size()) {
        heads_.emplace(partition.page->ids[partition.position], index);
      } else {
        KVTRAIN_TRY(TurnPage(index));
      }
    }
    return absl::OkStatus();
  }

  absl::Status TurnPage(uint32_t index) {
    Partition& partition = partitions_[index];
    if (!partition.next_page) KVTRAIN_TRY(FetchPages());
    partition.page = std::move(partition.next_page);
    partition.position = 0;
    if (!partition.page->ids.empty()) heads_.emplace(partition.page->ids.front(), index);
    return absl::OkStatus();
  }

  // Fetches every next page that is missing, so that the servers work side by side.
  absl::Status FetchPages() {
    for (uint32_t index = 0; index < partitions_.size(); ++index) {
      Partition& partition = partitions_[index];
      if (partition.next_page || (partition.page && partition.page->ids.empty())) continue;
      std::optional<int64_t> after;
      if (partition.page) after = partition.page->ids.back();
      partition.next_page = std::make_shared<ScanPage>(table_, index, after);
      KVTRAIN_TRY(session_
                      ->Submit([&](Catalog& /*catalog*/) -> Catalog::Prepared {
                        return partition.next_page;
                      })
                      .status());
    }
    absl::Status status;
    for (const Partition& partition : partitions_) {
      if (partition.next_page) status.Update(session_->Wait(*partition.next_page));
    }
    return status;
  }

  const std::shared_ptr<Session> session_;
  Key& table_;
  const size_t batch_size_;
  std::vector<Partition> partitions_;
  std::priority_queue<Head, std::vector<Head>, std::greater<>> heads_;
  // An error loses the rows of its batch, so it ends the scan.
  absl::Status status_;
};

TableScan::TableScan(std::shared_ptr<Merger> merger) : merger_(std::move(merger)) {}

absl::StatusOr<TableContents> TableScan::next() { return merger_->Next(); }

absl::StatusOr<TableScan> Table::scan(size_t batch_size) const {
  KVTRAIN_ASSIGN(Key* const table, session_->FindKey(name_));
  if (batch_size == 0) return Invalid(table->layout.Label(), ": a batch_size must be above 0");
  return TableScan(std::make_shared<TableScan::Merger>(session_, *table, batch_size));
}

}  // namespace kvtrain
