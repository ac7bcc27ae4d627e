// Tables that are looked up and stepped together, in one request to each server.
//
//   auto lookup = *tables.plan(features);
//   tables.pull(lookup);  // Then read lookup->rows(table) at lookup->places(feature).
//   tables.push(*lookup, gradient);
//
// The rules of kvstore.h apply, but a Lookup is used by one thread at a time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "kvstore/kvstore.h"

namespace kvtrain {

class CollectionClient;

// Ids in one of a collection's tables. Several features may share a table.
struct FeatureIds {
  // The index among the names that KVStore::collection was given.
  size_t table = 0;
  std::span<const uint64_t> ids;
  // An id that has no row.
  std::optional<uint64_t> padding;
};

// A batch's distinct ids, routed to their partitions once for both the pull and the push.
class Lookup {
 public:
  // The place of a padding id.
  static constexpr int32_t kNoRow = -1;

  // For each of the feature's ids, its index in its table's ids and rows.
  std::span<const int32_t> places(size_t feature) const {
    return std::span(places_).subspan(features_[feature].first, features_[feature].count);
  }
  // Those of all features, one after another.
  std::span<const int32_t> places() const { return places_; }
  // The distinct ones, in no particular order.
  std::span<const uint64_t> ids(size_t table) const { return tables_[table].ids; }
  // Each table's rows, one table after another. They are valid once Collection::pull has returned,
  // and may then be overwritten, such as with their gradients.
  std::span<float> rows() { return rows_; }
  std::span<float> rows(size_t table) {
    return rows().subspan(tables_[table].first, tables_[table].ids.size() * tables_[table].width);
  }
  size_t table_count() const { return tables_.size(); }
  // Whether it was planned for exactly these features.
  bool is_of(std::span<const FeatureIds> features) const;

 protected:
  Lookup() = default;

  struct PlannedTable {
    std::span<const uint64_t> ids;
    size_t width = 0;
    // Where its rows start in `rows_`.
    size_t first = 0;
    bool has_feature = false;
  };
  struct PlannedFeature {
    size_t table = 0;
    // Its range of `places_`.
    size_t first = 0;
    size_t count = 0;
  };

  std::vector<PlannedTable> tables_;
  std::vector<PlannedFeature> features_;
  std::vector<int32_t> places_;
  std::vector<float> rows_;
};

// As the arguments of Table::pull.
struct LookupOptions {
  bool operator==(const LookupOptions&) const = default;

  bool create = true;
  bool exact = false;
};

// Its tables remain ordinary ones, and a call on one of them first waits for the collection's open
// pushes. They must have the same optimizer and compression.
class Collection {
 public:
  // Sends nothing. It reuses the memory of lookups that have been dropped.
  absl::StatusOr<std::shared_ptr<Lookup>> plan(std::span<const FeatureIds> features);

  // Starts to fetch the rows for a later `pull`, which gives what it would have given without this.
  // The rows that the next push's round changes come back with that round's reply. After any other
  // change by this worker, and after a barrier, a join, an all_gather or a load, `pull` asks again.
  absl::Status prefetch(const std::shared_ptr<Lookup>& lookup, const LookupOptions& options = {});
  // Waits for the rows as they are after this worker's last push.
  absl::Status pull(const std::shared_ptr<Lookup>& lookup, const LookupOptions& options = {});

  // One step of the tables. `gradient` is laid out as the lookup's rows. A table that none of the
  // lookup's features is in has no gradient.
  absl::Status push(const Lookup& lookup, std::span<const float> gradient,
                    const PushOptions& options = {});
  absl::Status push(std::nullopt_t no_gradient, const PushOptions& options = {});

  // As KVStore's calls of the same names.
  absl::Status stage(const Lookup& lookup, std::span<const float> gradient, int priority = 0);
  absl::Status push_staged(const PushOptions& options = {}, double scale = 1);
  Future measure_staged(double& squared_norm, const PushOptions& options = {}, double scale = 1);

 private:
  friend class KVStore;
  Collection(std::shared_ptr<Session> session, CollectionClient& client);

  std::shared_ptr<Session> session_;
  CollectionClient* client_;
};

}  // namespace kvtrain
