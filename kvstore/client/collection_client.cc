#include "kvstore/client/collection_client.h"

#include <algorithm>
#include <utility>

#include "kvstore/base/status.h"
#include "kvstore/client/row_encodings.h"

namespace kvtrain {
namespace {

// How many lookups and pushes are kept for reuse, and how many prefetches are kept current.
constexpr size_t kMaxKept = 8;

template <typename T, typename Make>
std::shared_ptr<T> ReuseOrMake(std::vector<std::shared_ptr<T>>& pool, Make make) {
  const auto idle = std::ranges::find_if(pool, IsLastOwner<T>);
  if (idle != pool.end()) return *idle;
  return pool.size() < kMaxKept ? pool.emplace_back(make()) : make();
}

bool SameSettings(const Key& a, const Key& b) {
  return a.chosen_compression == b.chosen_compression &&
         a.setting.has_value() == b.setting.has_value() &&
         (!a.setting || SameOptimizer(a.setting->optimizer, b.setting->optimizer));
}

}  // namespace

CollectionClient::CollectionClient(Key& key, std::vector<Key*> tables, const TableOrder& order)
    : key_(key),
      tables_(std::move(tables)),
      order_(order),
      knows_changes_(key.layout.is_sync() && std::ranges::none_of(tables_, [](const Key* table) {
                       return table->layout.evicts();
                     })) {}

absl::Status CollectionClient::FollowTables() {
  const Key& first = *tables_.front();
  if (&first == &key_) return absl::OkStatus();
  for (const Key* table : tables_) {
    if (SameSettings(first, *table)) continue;
    return Invalid(first.layout.Label(), " and ", table->layout.Label(), " are in one collection, ",
                   "so they need the same optimizer and compression");
  }
  key_.setting = first.setting;
  key_.chosen_compression = first.chosen_compression;
  return absl::OkStatus();
}

std::shared_ptr<RoutedLookup> CollectionClient::TakeLookup() {
  return ReuseOrMake(lookups_, [this] { return std::make_shared<RoutedLookup>(key_, tables_); });
}

absl::Status CollectionClient::CheckOwns(const Lookup* lookup) const {
  if (lookup != nullptr && static_cast<const RoutedLookup*>(lookup)->BelongsTo(key_)) {
    return absl::OkStatus();
  }
  return Invalid(key_.layout.Label(), ": the lookup was not planned for it");
}

PullSpec CollectionClient::DescribePull(const LookupOptions& options, bool versioned) const {
  const auto values = versioned ? proto::Pull::CHANGED_ROWS : proto::Pull::VALUES;
  return {options.create ? values : proto::Pull::STORED_VALUES,
          options.exact ? Encoding::kFloat32 : RowEncodingsOf(key_).pull,
          key_.follows_job_compression()};
}

std::shared_ptr<Operation> CollectionClient::Fetch(RoutedLookup& lookup,
                                                   const LookupOptions& options, bool versioned) {
  const std::optional<RoutedLookup::Fetched>& before = lookup.fetched;
  const bool had_versions = before && before->pull.subject == proto::Pull::CHANGED_ROWS;
  const PullSpec pull = DescribePull(options, versioned || had_versions);
  const bool again = had_versions && pull.subject == before->pull.subject &&
                     pull.encoding == before->pull.encoding;
  lookup.fetched = RoutedLookup::Fetched{options, pull, order_.Changes(key_)};
  return lookup.StartFetch(pull, again);
}

std::shared_ptr<Operation> CollectionClient::Prefetch(RoutedLookup& lookup,
                                                      const LookupOptions& options) {
  const auto is_this = [&](const Prefetched& each) { return each.lookup.get() == &lookup; };
  if (lookup.fetched || std::ranges::any_of(prefetched_, is_this)) return nullptr;
  if (prefetched_.size() == kMaxKept) prefetched_.erase(prefetched_.begin());
  prefetched_.push_back({lookup.shared_from_this(), options});
  // Rows that would all be sent again after the next push are asked for only then.
  const bool is_trained = options.create && tables_.front()->row_pushes > 0;
  if (is_trained && !knows_changes_) return nullptr;
  return Fetch(lookup, options, /*versioned=*/knows_changes_);
}

std::shared_ptr<Operation> CollectionClient::NextRefresh() {
  if (prefetched_.empty()) return nullptr;
  const Prefetched next = std::move(prefetched_.front());
  prefetched_.erase(prefetched_.begin());
  return Fetch(*next.lookup, next.options, /*versioned=*/false);
}

void CollectionClient::StopRefreshing(const RoutedLookup& lookup) {
  std::erase_if(prefetched_, [&](const Prefetched& each) { return each.lookup.get() == &lookup; });
}

std::shared_ptr<Operation> CollectionClient::Complete(RoutedLookup& lookup,
                                                      const LookupOptions& options) {
  for (size_t i = 0; i < lookup.fetch_count(); ++i) {
    if (!lookup.fetch(i).status.ok()) lookup.fetched.reset();
  }
  lookup.ForgetFetches();
  const std::optional<RoutedLookup::Fetched>& fetched = lookup.fetched;
  const bool current = fetched && fetched->options == options &&
                       fetched->changes == order_.Changes(key_) &&
                       fetched->pull.encoding == DescribePull(options, false).encoding;
  std::shared_ptr<Operation> last = current ? nullptr : Fetch(lookup, options, /*versioned=*/false);
  // The caller may overwrite the rows, so a later pull starts anew.
  lookup.fetched.reset();
  lookup.ForgetFetches();
  return last;
}

absl::StatusOr<std::shared_ptr<Operation>> CollectionClient::Push(const RoutedLookup* lookup,
                                                                  std::span<const float> gradient,
                                                                  const PushOptions& options,
                                                                  Random rounding,
                                                                  uint64_t& marked) {
  if (lookup != nullptr && gradient.size() != lookup->values()) {
    return Invalid(key_.layout.Label(), ": the gradient has ", gradient.size(), " values, not ",
                   lookup->values());
  }
  const PushSpec spec =
      key_.DescribePush(lookup != nullptr, options.weight, {RowEncodingsOf(key_).push});
  KVTRAIN_TRY(CheckPush(key_.layout, spec));
  std::shared_ptr<Operation> push =
      ReuseOrMake(pushes_, [] { return std::make_shared<Operation>(); });
  push->Reset(proto::Request::EXCHANGE, &key_);
  push->priority = options.priority;
  push->push = spec;
  if (lookup == nullptr) {
    push->AddPartForEachPartition(key_.layout.partitions());
  } else {
    const auto rounding_of = [&](size_t table) {
      return rounding.Fork(tables_[table]->row_pushes).Fork(tables_[table]->layout.name_hash());
    };
    marked += lookup->WritePush(gradient, rounding_of, *push);
  }
  key_.staged.reset();
  for (Key* table : tables_) {
    ++table->row_pushes;
    if (table == &key_) continue;
    // The tables' own rounds are not in use, so their settings need no announcement.
    table->sent_revision = table->setting ? table->setting->revision : 0;
  }
  return push;
}

}  // namespace kvtrain
