// How the Catalog declares collections, and pushes to them.
#include <utility>

#include "kvstore/base/status.h"
#include "kvstore/client/catalog.h"
#include "kvstore/client/collection_client.h"

namespace kvtrain {

absl::StatusOr<std::vector<Key*>> Catalog::FindTables(const Keys& names) {
  if (names.empty()) return Invalid("a collection needs at least one table");
  std::vector<Key*> tables;
  for (const std::string& name : names) {
    KVTRAIN_ASSIGN(tables.emplace_back(), FindKey(name));
    const KeyLayout& layout = tables.back()->layout;
    if (!layout.is_table()) return Invalid(layout.Label(), " is not a table");
    if (layout.spec().reduction() != tables.front()->layout.spec().reduction()) {
      return Invalid("either all of a collection's tables are reductions, or none is");
    }
  }
  return tables;
}

Catalog::Prepared Catalog::DeclareCollection(const Keys& names) {
  KVTRAIN_ASSIGN(const std::vector<Key*> tables, FindTables(names));
  auto operation = std::make_shared<Operation>();
  operation->Reset(proto::Request::DECLARE, tables.front());
  if (tables.size() == 1) return operation;
  const std::string name = KeyLayout::NameOfCollection(names);
  proto::KeySpec spec = CommonSpec(name, tables.front()->layout.spec().reduction());
  spec.set_layout(proto::KeySpec::COLLECTION);
  for (const Key* table : tables) {
    proto::KeySpec::Table& member = *spec.add_tables();
    member.set_name(table->layout.name());
    member.set_dim(table->layout.row_width());
  }
  KVTRAIN_ASSIGN(Entry* const entry, Add(name, spec));
  // It takes these from its tables.
  entry->shares_optimizer = entry->shares_compression = false;
  entry->declared = true;
  operation->key = &entry->key;
  operation->AddPartForEachPartition(partitions_);
  return operation;
}

absl::StatusOr<CollectionClient*> Catalog::OpenCollection(const Keys& names) {
  KVTRAIN_ASSIGN(std::vector<Key*> tables, FindTables(names));
  KVTRAIN_ASSIGN(Entry* const entry, Find(KeyLayout::NameOfCollection(names)));
  if (!entry->collection) {
    table_order_.Add(entry->key, tables);
    entry->collection =
        std::make_shared<CollectionClient>(entry->key, std::move(tables), table_order_);
  }
  KVTRAIN_TRY(entry->collection->FollowTables());
  return entry->collection.get();
}

Catalog::Prepared Catalog::PushCollection(CollectionClient& collection, const Lookup* lookup,
                                          std::span<const float> gradient,
                                          const PushOptions& options) {
  KVTRAIN_TRY(collection.FollowTables());
  KVTRAIN_TRY(CheckHasOptimizer(collection.key()));
  if (lookup != nullptr) KVTRAIN_TRY(collection.CheckOwns(lookup));
  KVTRAIN_ASSIGN(std::shared_ptr<Operation> push,
                 collection.Push(static_cast<const RoutedLookup*>(lookup), gradient, options,
                                 Random(options_.seed).Fork(rank_), nonfinite_blocks_));
  NotePush(collection.key(), *push->push);
  return push;
}

}  // namespace kvtrain
