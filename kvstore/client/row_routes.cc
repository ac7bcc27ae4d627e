#include "kvstore/client/row_routes.h"

#include <algorithm>
#include <numeric>

#include "kvstore/base/status.h"
#include "kvstore/wire/limits.h"

namespace kvtrain {
namespace {

absl::Status CheckRowIds(const KeyLayout& layout, std::span<const uint64_t> ids) {
  if (ids.size() > IdMerger::kMaxIds) {
    return Invalid(layout.Label(), ": a call takes at most ", IdMerger::kMaxIds, " ids");
  }
  if (layout.is_table()) return absl::OkStatus();
  for (const uint64_t id : ids) KVTRAIN_TRY(layout.CheckRow(id));
  return absl::OkStatus();
}

}  // namespace

absl::Status RowRoutes::Assign(const KeyLayout& layout, std::span<const uint64_t> ids) {
  if (absl::Status status = CheckRowIds(layout, ids); !status.ok()) {
    Assign(layout, {}).IgnoreError();
    return status;
  }
  places_.resize(ids.size());
  Place* const places = places_.data();
  merger_.Reset(ids.size());
  merger_.AddEach(ids.data(), ids.size(),
                  [places](size_t i, uint32_t number) { places[i].index = number; });
  const std::span<const uint64_t> distinct = merger_.distinct();

  starts_.assign(layout.partitions() + 1, 0);
  distinct_places_.resize(distinct.size());
  const std::span<Place> distinct_places = distinct_places_;
  for (size_t i = 0; i < distinct.size(); ++i) {
    const uint32_t partition = layout.PartitionOfRow(distinct[i]);
    distinct_places[i] = {partition, starts_[partition + 1]++};
  }
  const size_t most = *std::ranges::max_element(starts_);
  const size_t allowed =
      kMaxFrameBytes / (sizeof(uint64_t) + layout.WorkingBytes(layout.row_width()));
  if (most > allowed) {
    Assign(layout, {}).IgnoreError();
    return Invalid(layout.Label(), ": one call may move at most ", allowed,
                   " rows of one partition, not ", most);
  }
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());

  grouped_.resize(distinct.size());
  for (size_t i = 0; i < distinct.size(); ++i) {
    grouped_[starts_[distinct_places[i].partition] + distinct_places[i].index] = distinct[i];
  }
  for (Place& place : places_) place = distinct_places[place.index];
  // Unlike assign, resize leaves room for a slightly larger batch.
  ids_.resize(ids.size());
  std::ranges::copy(ids, ids_.begin());
  return absl::OkStatus();
}

bool RowRoutes::IsOf(std::span<const uint64_t> ids) const {
  return !starts_.empty() && std::equal(ids.begin(), ids.end(), ids_.begin(), ids_.end());
}

}  // namespace kvtrain
