#pragma once

#include <memory>

#include "python/native/store.h"

namespace kvtrain::python {

// Python's _core.Table. Its pushes go through Store.push_rows.
struct BoundTable {
  // Raises in a forked child.
  Table& get() {
    store->kv();
    return table;
  }

  std::shared_ptr<Store> store;
  Table table;
};

}  // namespace kvtrain::python
