#include "kvstore/client/table_order.h"

#include <utility>

namespace kvtrain {

void TableOrder::Add(const Key& key, std::span<Key* const> tables) {
  std::vector<Use*> uses;
  for (const Key* table : tables) {
    uses.push_back(&uses_[table]);
    reached_[table] = {uses.back()};
  }
  reached_[&key] = std::move(uses);
}

std::vector<std::shared_ptr<Operation>> TableOrder::Note(
    const std::shared_ptr<Operation>& operation) {
  std::vector<std::shared_ptr<Operation>> earlier;
  const Key* const key = operation->key;
  if (key == nullptr || key->layout.is_gather()) ++boundaries_;
  const auto reached = reached_.find(key);
  if (reached == reached_.end()) return earlier;
  const bool changes =
      operation->action == proto::Request::WRITE || (operation->push && !operation->push->measures);
  for (Use* use : reached->second) {
    for (std::shared_ptr<Operation>* last : {&use->last_push, &use->last_pull}) {
      if (*last && (*last)->key != key) earlier.push_back(std::exchange(*last, nullptr));
    }
    if (changes) ++use->changes;
    if (operation->push) {
      use->last_push = operation;
    } else if (operation->pull) {
      use->last_pull = operation;
    }
  }
  return earlier;
}

uint64_t TableOrder::Changes(const Key& key) const {
  uint64_t changes = boundaries_;
  for (const Use* use : reached_.at(&key)) changes += use->changes;
  return changes;
}

}  // namespace kvtrain
