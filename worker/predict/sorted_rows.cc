#include "worker/predict/sorted_rows.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace kvtrain {

SortedRows::SortedRows(std::shared_ptr<const void> file, const Columns& columns,
                       std::shared_ptr<const SortedRows> base, bool is_sorted)
    : file_(std::move(file)),
      base_(std::move(base)),
      depth_(base_ ? base_->depth_ + 1 : 0),
      columns_(columns) {
  if (!is_sorted) Sort();
  if (base_) own_filter_ = FilterOfDeltas(1);
  size_t group = 1;
  while (depth_ > 0 && depth_ % (4 * group) == 0) group *= 4;
  if (group > 1) {
    group_filter_ = FilterOfDeltas(group);
    before_group_ = this;
    while (before_group_->depth_ > depth_ - group) before_group_ = before_group_->base();
  }
  if (size() == 0) return;
  const double range =
      static_cast<double>(columns_.ids.back()) - static_cast<double>(columns_.ids.front());
  if (range > 0) places_per_id_ = static_cast<double>(size() - 1) / range;
}

void SortedRows::Sort() {
  order_.resize(size());
  std::iota(order_.begin(), order_.end(), 0);
  std::sort(order_.begin(), order_.end(),
            [ids = columns_.ids](size_t a, size_t b) { return ids[a] < ids[b]; });
  sorted_ids_.reserve(size());
  for (const size_t place : order_) sorted_ids_.push_back(columns_.ids[place]);
  columns_.ids = sorted_ids_;
}

IdFilter SortedRows::FilterOfDeltas(size_t count) const {
  std::vector<std::span<const int64_t>> lists;
  for (const SortedRows* delta = this; delta->depth_ > depth_ - count; delta = delta->base())
    lists.insert(lists.end(), {delta->columns_.ids, delta->columns_.dropped});
  return IdFilter(lists);
}

const SortedRows& SortedRows::FirstToSearch(int64_t id) const {
  const IdFilter::Key key(id);
  const SortedRows* rows = this;
  while (rows->base_) {
    if (rows->before_group_ != nullptr && !rows->group_filter_.MayHave(key)) {
      rows = rows->before_group_;
    } else if (!rows->own_filter_.MayHave(key)) {
      rows = rows->base();
    } else {
      break;
    }
  }
  return *rows;
}

bool SortedRows::Drops(int64_t id) const {
  return std::binary_search(columns_.dropped.begin(), columns_.dropped.end(), id);
}

size_t SortedRows::Approach(int64_t id, size_t near) const {
  if (size() == 0) return 0;
  const double distance = static_cast<double>(id) - static_cast<double>(columns_.ids[near]);
  const double guess = static_cast<double>(near) + distance * places_per_id_ + 0.5;
  const auto place = static_cast<size_t>(std::clamp(guess, 0.0, static_cast<double>(size() - 1)));
  __builtin_prefetch(&columns_.ids[place]);
  return place;
}

std::optional<size_t> SortedRows::Find(int64_t id, size_t near) const {
  if (size() == 0) return std::nullopt;
  const int64_t* const ids = columns_.ids.data();
  if (ids[near] == id) return near;
  size_t first = near;
  size_t last = near;
  for (size_t step = 2; first > 0 && ids[first] > id; step *= 2) {
    last = first;
    first -= std::min(step, first);
  }
  for (size_t step = 2; last + 1 < size() && ids[last] < id; step *= 2) {
    first = last;
    last = std::min(last + step, size() - 1);
  }
  const int64_t* const found = std::lower_bound(ids + first, ids + last, id);
  if (*found != id) return std::nullopt;
  return found - ids;
}

void SortedRows::ReadRow(size_t place, std::span<float> row) const {
  DecodeRow(columns_.type, RowAt(place), columns_.scales == nullptr ? 1 : columns_.scales[place],
            row);
}

}  // namespace kvtrain
