#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "absl/container/btree_set.h"
#include "server/storage/disk/disk.h"
#include "server/storage/memory/recency.h"

namespace kvtrain {

// A set of Ages on the disk, with its oldest ones also in memory.
class StoredAges {
 public:
  // The batch must outlive it.
  StoredAges(const std::shared_ptr<Disk>& disk, Disk::Batch& batch)
      : disk_(*disk), batch_(batch), range_(disk) {}

  // The age must be absent for the first, and present for the second.
  void Add(const Age& age) {
    batch_.Put(range_, age, {});
    ++size_;
    if (age <= read_through_) oldest_.insert(age);
  }
  void Remove(const Age& age) {
    batch_.Delete(range_, age);
    --size_;
    oldest_.erase(age);
  }

  std::optional<Age> Oldest() {
    constexpr size_t kAgesAtOnce = 256;
    if (oldest_.empty() && size_ > 0) {
      batch_.Commit();
      disk_.Walk(range_, nullptr, read_through_, [this](const Age& age, std::string_view) {
        oldest_.insert(age);
        read_through_ = age;
        return oldest_.size() < kAgesAtOnce;
      });
    }
    return oldest_.empty() ? std::nullopt : std::optional(*oldest_.begin());
  }

 private:
  Disk& disk_;
  Disk::Batch& batch_;
  Disk::Range range_;
  uint64_t size_ = 0;
  // Has every age up to `read_through_`, so that no read passes over the deleted keys before it.
  absl::btree_set<Age> oldest_;
  std::optional<Age> read_through_;
};

}  // namespace kvtrain
