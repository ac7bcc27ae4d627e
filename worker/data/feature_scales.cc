#include "worker/data/feature_scales.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "kvstore/base/status.h"
#include "worker/data/number_json.h"

namespace kvtrain {
namespace {

// Bounds the size of the model's metadata. The most frequent ids get a scale of their own first.
constexpr size_t kMaxOwnScales = 1 << 16;
// An id is frequent if one example in this many has it, and it has enough values to measure.
constexpr uint64_t kFrequentOneIn = 100;
constexpr uint64_t kMinFrequentCount = 16;
// A rare id shares the common unit if its values are within this factor of it. Larger values of
// such an id are clipped.
constexpr double kCommonRange = 16;
// An id has a heavy tail if its root mean square is this many times its geometric mean. That of
// normally distributed values is 1.9 times.
constexpr double kHeavyTail = 2.2;
// The logarithmic feature of such an id resolves values down to its geometric mean divided by this.
constexpr double kLogReach = 4;

// The features that may be added for an id.
enum class DerivedFeature : uint8_t { kPresence = 1, kHighOutlier, kLowOutlier, kLogarithm };

uint64_t DerivedId(uint64_t id, DerivedFeature derived) {
  return RandomBits(id, static_cast<uint64_t>(derived));
}

// Statistics of an id's nonzero values. A value of 0 is the same as none.
struct IdUsage {
  // The geometric mean, which one outlier moves little.
  double size() const { return std::exp2(log_sum / static_cast<double>(count)); }
  bool IsFrequent(size_t examples) const {
    return count >= kMinFrequentCount && count * kFrequentOneIn >= examples;
  }

  uint64_t count = 0;
  double log_sum = 0;
  bool only_ones = true;
};

using IdUsages = absl::flat_hash_map<uint64_t, IdUsage>;

bool IsZeroOrOne(float value) { return value == 0 || std::abs(value) == 1; }

double WithRemainder(double value, const std::vector<float>& remainders, size_t index) {
  return remainders.empty() ? value : value + remainders[index];
}

IdUsages MeasureIds(const Dataset& data, ProgressCounter& progress) {
  IdUsages usages;
  for (size_t i = 0; i < data.ids.size(); ++i) {
    progress.Add();
    if (data.values[i] == 0) continue;
    IdUsage& usage = usages[data.ids[i]];
    ++usage.count;
    usage.log_sum += std::log2(std::abs(static_cast<double>(data.values[i])));
    usage.only_ones &= IsZeroOrOne(data.values[i]);
  }
  return usages;
}

// The median size of the rare ids. Words are such ids, and keep their weights relative to each
// other.
double CommonUnit(const IdUsages& usages, size_t examples) {
  std::vector<double> sizes;
  for (const auto& [id, usage] : usages) {
    if (!usage.IsFrequent(examples)) sizes.push_back(usage.size());
  }
  if (sizes.empty()) return 1;
  const auto middle = sizes.begin() + std::ssize(sizes) / 2;
  std::nth_element(sizes.begin(), middle, sizes.end());
  // A logarithm's last bits may differ between the workers' machines.
  return static_cast<float>(*middle);
}

std::vector<uint64_t> IdsWithOwnScale(const IdUsages& usages, size_t examples, double unit) {
  std::vector<std::pair<uint64_t, uint64_t>> by_count;
  for (const auto& [id, usage] : usages) {
    const double ratio = usage.size() / unit;
    if (usage.IsFrequent(examples) ? !usage.only_ones || unit != 1
                                   : ratio > kCommonRange || ratio < 1 / kCommonRange) {
      by_count.emplace_back(usage.count, id);
    }
  }
  std::sort(by_count.begin(), by_count.end(), std::greater<>());
  std::vector<uint64_t> ids(std::min(by_count.size(), kMaxOwnScales));
  for (size_t i = 0; i < ids.size(); ++i) ids[i] = by_count[i].second;
  return ids;
}

}  // namespace

FeatureScales FeatureScales::Fit(const Dataset& data, const OnProgress& on_progress) {
  FeatureScales scales;
  if (std::all_of(data.values.begin(), data.values.end(), IsZeroOrOne)) return scales;
  ProgressCounter progress(on_progress);
  const IdUsages usages = MeasureIds(data, progress);
  scales.common_unit_ = CommonUnit(usages, data.size());

  absl::flat_hash_map<uint64_t, NumberProfile> profiles;
  for (const uint64_t id : IdsWithOwnScale(usages, data.size(), scales.common_unit_))
    profiles.try_emplace(id);
  for (size_t i = 0; i < data.ids.size(); ++i) {
    progress.Add();
    const auto profile = profiles.find(data.ids[i]);
    if (profile != profiles.end() && data.values[i] != 0)
      profile->second.Add(WithRemainder(data.values[i], data.remainders, i));
  }
  for (const auto& [id, profile] : profiles) {
    progress.Add();
    const IdUsage& usage = usages.at(id);
    OwnScale& own = scales.own_[id] = ScaleOf(id, profile, usage.count, data.size());
    if (usage.IsFrequent(data.size()) && own.scale.mean == 0 &&
        own.scale.deviation > kHeavyTail * usage.size())
      own.log_unit = static_cast<float>(usage.size() / kLogReach);
  }
  return scales;
}

FeatureScales::OwnScale FeatureScales::ScaleOf(uint64_t id, const NumberProfile& profile,
                                               uint64_t count, size_t examples) {
  const NumberProfile::Summary summary = profile.AsFeature();
  const auto [mean, deviation] = summary.scale;
  if (summary.is_constant) return {{0, std::abs(mean)}, summary.bounds};
  // Centring hides that 0 is a value like the others, so it is only for values far from 0.
  const double min_offset = 2 * count > examples ? 2 : 5;
  if (count < kMinFrequentCount || std::abs(mean) <= min_offset * deviation)
    return {{0, std::hypot(mean, deviation)}, summary.bounds};
  if (count == examples) return {summary.scale, summary.bounds};
  return {summary.scale, summary.bounds, DerivedId(id, DerivedFeature::kPresence)};
}

void FeatureScales::Apply(Example& example) const {
  std::vector<Feature>& features = example.features;
  for (size_t i = 0, given = features.size(); i < given; ++i) {
    const double value = WithRemainder(features[i].value, example.remainders, i);
    if (value == 0) continue;
    const auto found = own_.find(features[i].id);
    if (found == own_.end()) {
      features[i].value =
          static_cast<float>(std::clamp(value / common_unit_, -kCommonRange, kCommonRange));
      continue;
    }
    const auto& [scale, bounds, presence_id, log_unit] = found->second;
    const auto add = [&](DerivedFeature derived, double size) {
      features.push_back({DerivedId(features[i].id, derived), static_cast<float>(size), 0});
    };
    const double clipped = bounds ? bounds->Clip(value) : value;
    features[i].value = static_cast<float>(scale.Standardise(clipped));
    // Clipping hides an outlier, which may yet mean something.
    if (clipped != value)
      add(value > clipped ? DerivedFeature::kHighOutlier : DerivedFeature::kLowOutlier, 1);
    if (log_unit) add(DerivedFeature::kLogarithm, std::asinh(clipped / *log_unit));
    if (presence_id) features.push_back({*presence_id, 1, 0});
  }
  example.remainders.clear();
}

void FeatureScales::Apply(Dataset& data, const OnProgress& on_progress) const {
  if (own_.empty() && common_unit_ == 1 &&
      std::all_of(data.values.begin(), data.values.end(), IsZeroOrOne)) {
    data.remainders = std::vector<float>();
    return;
  }
  ProgressCounter progress(on_progress);
  Dataset scaled;
  Example example;
  for (size_t i = 0; i < data.size(); ++i) {
    progress.Add();
    example.label = data.labels[i];
    example.target = data.targets[i];
    example.features.clear();
    for (size_t entry = data.offsets[i]; entry < data.offsets[i + 1]; ++entry) {
      example.features.push_back({data.ids[entry], data.values[entry], 0});
      if (!data.remainders.empty()) example.remainders.push_back(data.remainders[entry]);
    }
    Apply(example);
    scaled.Append(example);
  }
  data = std::move(scaled);
}

std::string FeatureScales::Describe() const {
  if (own_.empty() && common_unit_ == 1) return "";
  return absl::StrFormat(
      "values are rescaled: those of %d ids each by its own, and others by 1/%.4g", own_.size(),
      common_unit_);
}

std::string FeatureScales::ToJson() const {
  auto own = nlohmann::json::object();
  for (const auto& [id, scale] : own_) {
    nlohmann::json& entry = own[absl::StrCat(id)] = ScaleToJson(scale.scale, scale.bounds);
    if (scale.presence_id) entry["presence_id"] = *scale.presence_id;
    if (scale.log_unit) entry["log_unit"] = *scale.log_unit;
  }
  return nlohmann::json{{"common_unit", common_unit_}, {"ids", own}}.dump();
}

absl::StatusOr<FeatureScales> FeatureScales::FromJson(const std::string& text) try {
  const auto json = nlohmann::json::parse(text);
  FeatureScales scales;
  scales.common_unit_ = json.at("common_unit");
  if (!(scales.common_unit_ > 0)) return Invalid("its features' common unit is not above 0");
  for (const auto& [key, entry] : json.at("ids").items()) {
    uint64_t id = 0;
    OwnScale own{ScaleFromJson(entry), BoundsFromJson(entry)};
    if (entry.contains("log_unit")) own.log_unit = entry.at("log_unit").get<double>();
    if (!absl::SimpleAtoi(key, &id) || !(own.scale.deviation > 0) ||
        !(own.log_unit.value_or(1) > 0))
      return Invalid("the scale of feature ", Quoted(key), " cannot be used");
    if (entry.contains("presence_id")) own.presence_id = entry.at("presence_id").get<uint64_t>();
    scales.own_[id] = own;
  }
  return scales;
} catch (const nlohmann::json::exception& error) {
  return Invalid("its features' scales cannot be read: ", error.what());
}

}  // namespace kvtrain
