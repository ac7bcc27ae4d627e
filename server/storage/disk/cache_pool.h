#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <utility>

#include "server/storage/memory/memory_budget.h"

namespace kvtrain {

// Divides memory among the caches of a server's rows. One that needs less than an equal part gets
// what it needs, and the others share the rest equally. Thread-safe.
class CachePool {
  struct Account {
    uint64_t demand = 0;
    uint64_t granted = 0;
  };

 public:
  // One cache's part. The pool must outlive it.
  class Share {
   public:
    explicit Share(CachePool& pool);
    Share(const Share&) = delete;
    Share& operator=(const Share&) = delete;
    ~Share();

    // Returns how many bytes the cache may take from now on. It may be less than before, and grows
    // only as other caches give way, which they do when they next ask.
    uint64_t Ask(uint64_t demand);

   private:
    CachePool& pool_;
    std::list<Account>::iterator account_;
  };

  // What the budget's other stores take comes out of `bytes`.
  CachePool(uint64_t bytes, std::shared_ptr<const MemoryBudget> budget)
      : bytes_(bytes), budget_(std::move(budget)) {}

 private:
  // The most that one cache should have.
  uint64_t Level(uint64_t capacity);

  const uint64_t bytes_;
  const std::shared_ptr<const MemoryBudget> budget_;
  std::mutex mutex_;
  std::list<Account> accounts_;
  uint64_t granted_ = 0;
  uint64_t level_ = UINT64_MAX;
  // The capacity for which the level was found, and how far the demands have moved since.
  uint64_t level_capacity_ = 0;
  uint64_t drift_ = 0;
};

}  // namespace kvtrain
