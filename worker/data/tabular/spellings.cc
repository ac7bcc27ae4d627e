#include "worker/data/tabular/spellings.h"

#include <array>

#include "worker/data/packed_json.h"

namespace kvtrain {
namespace {

constexpr size_t kMaxListed = 1024;
// The limit where only some values are followed: finding more than this many suggests that others
// were missed.
constexpr size_t kMaxListedOfSome = 8;

using IdAndSpelling = std::array<uint64_t, 2>;

}  // namespace

void SpellingTracker::Observe(uint64_t id, uint64_t spelling) {
  if (!Follows(id)) return;
  uint64_t& known = spellings_.try_emplace(id, spelling).first->second;
  if (known != spelling) known = 0;
  while (spellings_.size() > capacity_) FollowHalf();
}

void SpellingTracker::FollowHalf() {
  max_id_ /= 2;
  absl::erase_if(spellings_, [this](const auto& entry) { return !Follows(entry.first); });
}

nlohmann::json SpellingTracker::State() const {
  std::vector<IdAndSpelling> entries;
  entries.reserve(spellings_.size());
  for (const auto& [id, spelling] : spellings_) entries.push_back({id, spelling});
  return {max_id_, Packed(entries)};
}

void SpellingTracker::Merge(const nlohmann::json& state) {
  while (max_id_ > state.at(0).get<uint64_t>()) FollowHalf();
  for (const auto& [id, spelling] : Unpacked<IdAndSpelling>(state.at(1))) Observe(id, spelling);
}

RespelledValues SpellingTracker::Result() const {
  std::vector<uint64_t> ids;
  for (const auto& [id, spelling] : spellings_) {
    if (spelling == 0) ids.push_back(id);
  }
  if (ids.size() > (max_id_ == UINT64_MAX ? kMaxListed : kMaxListedOfSome)) return {.all = true};
  std::sort(ids.begin(), ids.end());
  return {std::move(ids)};
}

}  // namespace kvtrain
