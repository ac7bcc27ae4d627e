#include "worker/loop/run_settings.h"

#include <initializer_list>

#include "absl/strings/str_join.h"
#include "kvstore/base/status.h"
#include "worker/loop/gather_json.h"

namespace kvtrain::loop {
namespace {

using nlohmann::json;

constexpr const char* kSettingsTag = "kvtrain/settings";

json Merged(std::initializer_list<const json*> groups) {
  json all = json::object();
  for (const json* group : groups) all.update(*group);
  return all;
}

bool SamplesDiffer(const json& a, const json& b) {
  for (const auto& field : a.items()) {
    if (!b.contains(field.key())) continue;
    const json& own = field.value();
    const json& theirs = b[field.key()];
    if (own.size() != theirs.size()) return true;
    size_t different = 0;
    for (size_t i = 0; i < own.size(); ++i) different += own[i] != theirs[i] ? 1 : 0;
    if (different > 0 && 4 * different >= own.size()) return true;
  }
  return false;
}

// The names of the settings that both have, with different values.
std::vector<std::string> DifferingNames(const json& a, const json& b) {
  std::vector<std::string> names;
  for (const auto& setting : a.items()) {
    if (!b.contains(setting.key())) continue;
    const json& own = setting.value();
    const json& theirs = b[setting.key()];
    if (own.is_object() ? SamplesDiffer(own, theirs) : own != theirs)
      names.push_back(setting.key());
  }
  return names;
}

std::string Shown(const json& value) {
  return value.is_string() ? value.get<std::string>() : value.dump();
}

// Only Python's Trainer takes samples.
constexpr const char* kSampleAdvice = " (check_data=False turns this check off)";

std::vector<std::string> DescribeChanges(const json& now, const json& before) {
  std::vector<std::string> changes;
  for (const std::string& name : DifferingNames(now, before)) {
    changes.push_back(now[name].is_object() ? absl::StrCat(name, " has changed", kSampleAdvice)
                                            : absl::StrCat(name, " was ", Shown(before[name]),
                                                           " and is now ", Shown(now[name])));
  }
  return changes;
}

absl::Status CheckAgreement(const json& a, size_t rank_a, const json& b, size_t rank_b) {
  std::vector<std::string> conflicts;
  for (const std::string& name : DifferingNames(a, b)) {
    conflicts.push_back(a[name].is_object()
                            ? absl::StrCat(name, " differs between worker ", rank_a, " and worker ",
                                           rank_b, kSampleAdvice)
                            : absl::StrCat(name, " is ", Shown(a[name]), " on worker ", rank_a,
                                           " and ", Shown(b[name]), " on worker ", rank_b));
  }
  if (conflicts.empty()) return absl::OkStatus();
  return Invalid("the workers must have the same data and settings, but ",
                 absl::StrJoin(conflicts, "; "));
}

}  // namespace

json RunSettings::Fixed() const { return Merged({&data, &model}); }

json RunSettings::Adjustable() const { return Merged({&validation, &length, &training}); }

absl::Status RunSettings::CheckCanResume(const json& saved, const OptionNames& names) const {
  const std::vector<std::string> conflicts = DescribeChanges(Fixed(), saved);
  if (conflicts.empty()) return absl::OkStatus();
  return Invalid("the checkpoint is of another run: ", absl::StrJoin(conflicts, "; "),
                 ". To start from its values, pass ", names.init_from, " and a new ",
                 names.job_dir);
}

bool RunSettings::HasSameValidation(const json& saved) const {
  return DifferingNames(validation, saved).empty();
}

std::vector<std::string> RunSettings::ChangesOnResume(const json& saved) const {
  return DescribeChanges(Adjustable(), saved);
}

std::vector<std::string> RunSettings::ChangesOnInit(const json& saved) const {
  return DescribeChanges(Merged({&model, &training}), saved);
}

absl::Status RunSettings::CheckSameOnAllWorkers(KVStore& store, bool rejoining) const {
  const json own = Merged({&data, &model, &validation, &length});
  KVTRAIN_ASSIGN(const JsonEntries entries, rejoining ? LastGatherJson(store, kSettingsTag)
                                                      : AllGatherJson(store, kSettingsTag, own));
  size_t first = 0;
  while (first < entries.size() && entries[first].is_null()) ++first;
  if (first == entries.size()) return absl::OkStatus();
  // All compare every entry with the first, so that they fail together and for the same reason.
  for (size_t rank = first + 1; rank < entries.size(); ++rank)
    KVTRAIN_TRY(CheckAgreement(entries[first], first, entries[rank], rank));
  return CheckAgreement(entries[first], first, own, store.rank());
}

}  // namespace kvtrain::loop
