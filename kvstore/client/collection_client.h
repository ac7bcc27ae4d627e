#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "kvstore/client/routed_lookup.h"
#include "kvstore/client/table_order.h"

namespace kvtrain {

// Turns a Collection's calls into operations, and decides what a prefetch must ask for again. Like
// the Catalog that owns it, it does no I/O. Each operation must be given to TableOrder::Note before
// the next call.
class CollectionClient {
 public:
  // `key` is the collection's or, if there is one table, that table's. The keys and `order` must
  // outlive it.
  CollectionClient(Key& key, std::vector<Key*> tables, const TableOrder& order);

  Key& key() const { return key_; }
  // Gives the collection's key the optimizer and the compression that its tables have now.
  absl::Status FollowTables();

  // A lookup that nobody else holds, to be planned.
  std::shared_ptr<RoutedLookup> TakeLookup();
  absl::Status CheckOwns(const Lookup* lookup) const;

  // Returns null if nothing is to be sent yet.
  std::shared_ptr<Operation> Prefetch(RoutedLookup& lookup, const LookupOptions& options);
  // Call it after a push until it returns null. It gives the pulls that bring what the push's round
  // changes of the prefetched rows.
  std::shared_ptr<Operation> NextRefresh();
  void StopRefreshing(const RoutedLookup& lookup);
  // Call it once the lookup's pulls have completed. Returns one more if its rows are not current.
  std::shared_ptr<Operation> Complete(RoutedLookup& lookup, const LookupOptions& options);

  // Adds to `marked` the rows that compression marked as not finite. A null `lookup` is no
  // gradient.
  absl::StatusOr<std::shared_ptr<Operation>> Push(const RoutedLookup* lookup,
                                                  std::span<const float> gradient,
                                                  const PushOptions& options, Random rounding,
                                                  uint64_t& marked);

 private:
  struct Prefetched {
    std::shared_ptr<RoutedLookup> lookup;
    LookupOptions options;
  };

  // With `versioned`, the servers say which version of the rows they send.
  std::shared_ptr<Operation> Fetch(RoutedLookup& lookup, const LookupOptions& options,
                                   bool versioned);
  PullSpec DescribePull(const LookupOptions& options, bool versioned) const;

  Key& key_;
  const std::vector<Key*> tables_;
  const TableOrder& order_;
  // Whether the servers can tell which rows a step has changed.
  const bool knows_changes_;
  std::vector<std::shared_ptr<RoutedLookup>> lookups_;
  std::vector<std::shared_ptr<Operation>> pushes_;
  // Those that await the next push.
  std::vector<Prefetched> prefetched_;
};

}  // namespace kvtrain
