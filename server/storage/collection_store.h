#pragma once

#include <utility>
#include <vector>

#include "server/storage/row_store.h"

namespace kvtrain {

// One partition's share of a collection. It holds no rows: it cuts each frame into its tables'
// slices, and passes those to the tables' own stores. The layout and the stores must outlive it.
class CollectionStore final : public Store {
 public:
  CollectionStore(const KeyLayout& layout, std::vector<RowStore*> tables, Arena* arena)
      : layout_(layout), tables_(std::move(tables)), arena_(arena) {}

  absl::Status CheckValues(Encoding encoding, const Bytes& frame) const override;
  absl::Status CheckIds(const Bytes& ids) const override;
  // A table that lacks memory is left unchanged, and the others take their step.
  absl::Status Apply(const Round& round, Scratch& scratch) override;
  double SquaredNorm(const Round& round, Scratch& scratch) const override;
  Bytes Read(const PullSpec& pull, const Bytes& ids, uint64_t view_version,
             proto::Reply& reply) override;
  void StartFetch(const Bytes& ids, const std::function<void()>& on_done) override;
  bool IsFetching() const override;

  // Rows are written, counted and saved through their tables.
  absl::Status Load(const Bytes& frame, Scratch& scratch) override;
  absl::Status Write(const proto::Write& write, const Bytes& frame) override;
  size_t rows() const override { return 0; }
  ShardImage Cut(Cutting /*purpose*/) override { return {}; }
  absl::Status BeginRestore(const ShardImage& /*image*/, Restoring /*what*/) override {
    return absl::OkStatus();
  }

 private:
  // By table. One that no push has a gradient for gets no terms.
  std::vector<Round> Split(const Round& round) const;
  size_t ReplyBytes(const Bytes& ids, Encoding encoding) const;

  const KeyLayout& layout_;
  const std::vector<RowStore*> tables_;
  Arena* const arena_;
};

}  // namespace kvtrain
