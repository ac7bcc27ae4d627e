#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "kvstore/client/operation.h"

namespace kvtrain {

// Follows a worker's calls on the tables that are in collections. The core keeps the order of the
// calls on one key, but such a table is reached through several: its own, and each collection's.
class TableOrder {
 public:
  // `key` is the collection's. The keys must outlive this object.
  void Add(const Key& key, std::span<Key* const> tables);

  // Call it for every operation, in order. Returns the earlier ones that must complete first.
  std::vector<std::shared_ptr<Operation>> Note(const std::shared_ptr<Operation>& operation);

  // Rises with every call after which this worker may expect other rows in the key's tables.
  uint64_t Changes(const Key& key) const;

 private:
  struct Use {
    uint64_t changes = 0;
    std::shared_ptr<Operation> last_push;
    std::shared_ptr<Operation> last_pull;
  };

  // By table.
  std::map<const Key*, Use> uses_;
  // By key, the tables that it reaches.
  std::map<const Key*, std::vector<Use*>> reached_;
  // The calls that wait for other workers, and loads.
  uint64_t boundaries_ = 0;
};

}  // namespace kvtrain
