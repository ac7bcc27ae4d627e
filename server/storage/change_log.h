#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <vector>

namespace kvtrain {

// The ids of the rows that recent changes have touched. Each change makes a new version.
class ChangeLog {
 public:
  uint64_t version() const { return version_; }

  // Forgets every change up to `version`, which becomes the current one.
  void Reset(uint64_t version) {
    entries_.clear();
    complete_after_ = version_ = version;
  }

  // A reader that is behind by a quarter of the `stored` rows may as well take them all, so older
  // changes are forgotten.
  void Record(std::span<const uint64_t> ids, size_t stored) {
    ++version_;
    for (const uint64_t id : ids) entries_.push_back({version_, id});
    for (; entries_.size() > std::max(stored / 4, 2 * ids.size()); entries_.pop_front()) {
      complete_after_ = entries_.front().version;
    }
  }

  // An id may come more than once. Nothing if the log does not reach back that far.
  std::optional<std::vector<uint64_t>> Since(uint64_t version) const {
    if (version < complete_after_) return std::nullopt;
    std::vector<uint64_t> ids;
    for (auto it = entries_.rbegin(); it != entries_.rend() && it->version > version; ++it) {
      ids.push_back(it->id);
    }
    return ids;
  }

 private:
  struct Entry {
    uint64_t version;
    uint64_t id;
  };

  std::deque<Entry> entries_;
  uint64_t version_ = 0;
  uint64_t complete_after_ = 0;
};

}  // namespace kvtrain
