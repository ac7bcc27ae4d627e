#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "kvstore/client/operation.h"
#include "kvstore/client/row_routes.h"
#include "kvstore/collection.h"

namespace kvtrain {

// A Lookup as the store sees it: its routes, and the pulls that fill its rows. A table's rows lie
// in the order of their partitions, so that each frame's share of them is copied as one block.
class RoutedLookup final : public Lookup, public std::enable_shared_from_this<RoutedLookup> {
 public:
  // `key` is a collection's, or a single table's. The keys must outlive the pulls and pushes.
  RoutedLookup(Key& key, std::span<Key* const> tables);

  absl::Status Plan(std::span<const FeatureIds> features);
  bool BelongsTo(const Key& key) const { return &key == &key_; }
  size_t values() const { return rows_.size(); }

  // Returns a pull of the rows. With `again`, it asks only for those that have changed since the
  // last one, which need not have completed.
  std::shared_ptr<Operation> StartFetch(const PullSpec& pull, bool again);
  // The pulls that were started since ForgetFetches: at most two.
  size_t fetch_count() const { return fetch_count_; }
  const Operation& fetch(size_t index) const { return fetches_[index]; }
  // They must have completed.
  void ForgetFetches() { fetch_count_ = 0; }

  // Lays out the parts of `push`, and writes their frames. Rounding draws from rounding(table).
  // Returns how many rows compression marked as not finite.
  uint64_t WritePush(std::span<const float> gradient, absl::FunctionRef<Random(size_t)> rounding,
                     Operation& push) const;

  // What the last fetch asked for, and how many changes to the tables it follows.
  struct Fetched {
    LookupOptions options;
    PullSpec pull;
    uint64_t changes = 0;
  };
  std::optional<Fetched> fetched;

 private:
  class Fetch final : public Operation {
   public:
    uint64_t ViewVersion(const Part& part) const override;
    absl::Status Absorb(const Part& part, const proto::Reply& reply, const Bytes& frame) override;

    RoutedLookup* lookup = nullptr;
    bool again = false;
  };

  absl::Status PlanTable(size_t table, std::span<const FeatureIds> features);
  // The index of a partition's first id among the table's.
  size_t FirstOf(size_t table, uint32_t partition) const;
  // The size of a partition's frame, with rows in this encoding or with none.
  size_t FrameBytes(uint32_t partition, std::optional<Encoding> rows) const;
  // Adds the parts, and writes their counts and ids. Calls write_rows(table, partition, out) for
  // the room after each table's ids.
  template <typename WriteRows>
  void WriteFrames(std::optional<Encoding> rows, Operation& operation, WriteRows write_rows) const;
  // These return false if the frame does not fit the ids, and add the values that it had to
  // `taken`.
  bool TakeAllRows(uint32_t partition, Encoding encoding, const Bytes& frame, size_t& taken);
  bool TakeChangedRows(uint32_t partition, Encoding encoding, const Bytes& frame, size_t& taken);

  Key& key_;
  const std::span<Key* const> table_keys_;
  std::vector<RowRoutes> routes_;
  // The ids of a table's features, end to end and without padding.
  std::vector<uint64_t> joined_;
  std::array<Fetch, 2> fetches_;
  size_t fetch_count_ = 0;
  // By partition, the version of the rows that it last sent. They belong to the core's thread.
  std::vector<uint64_t> versions_;
};

}  // namespace kvtrain
