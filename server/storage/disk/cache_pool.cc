#include "server/storage/disk/cache_pool.h"

#include <algorithm>
#include <vector>

namespace kvtrain {

CachePool::Share::Share(CachePool& pool) : pool_(pool) {
  const std::lock_guard lock(pool_.mutex_);
  account_ = pool_.accounts_.emplace(pool_.accounts_.end());
}

CachePool::Share::~Share() {
  Ask(0);
  const std::lock_guard lock(pool_.mutex_);
  pool_.accounts_.erase(account_);
}

uint64_t CachePool::Share::Ask(uint64_t demand) {
  const std::lock_guard lock(pool_.mutex_);
  const uint64_t capacity = pool_.bytes_ - std::min(pool_.bytes_, pool_.budget_->used());
  demand = std::min(demand, capacity);
  pool_.drift_ += std::max(demand, account_->demand) - std::min(demand, account_->demand);
  account_->demand = demand;
  pool_.granted_ -= account_->granted;
  const uint64_t free = capacity - std::min(capacity, pool_.granted_);
  account_->granted = std::min({demand, pool_.Level(capacity), free});
  pool_.granted_ += account_->granted;
  return account_->granted;
}

uint64_t CachePool::Level(uint64_t capacity) {
  constexpr uint64_t kPrecision = 64;
  if (capacity == level_capacity_ && drift_ <= capacity / kPrecision) return level_;
  level_capacity_ = capacity;
  drift_ = 0;
  std::vector<uint64_t> demands;
  demands.reserve(accounts_.size());
  for (const Account& account : accounts_) demands.push_back(account.demand);
  std::ranges::sort(demands);
  for (size_t i = 0; i < demands.size(); ++i) {
    level_ = capacity / (demands.size() - i);
    if (demands[i] >= level_) break;
    capacity -= demands[i];
  }
  return level_;
}

}  // namespace kvtrain
