#include "worker/models/target_statistics.h"

#include <algorithm>
#include <cmath>

#include "kernels/random.h"

namespace kvtrain {
namespace {

// A mean is drawn towards that of all examples, as if by this many of those.
constexpr float kPriorExamples = 3;
// A key with this many examples has its rows scaled by a half.
constexpr float kHalfGateExamples = 50;
// Makes categories' factors learn this much faster. Otherwise the statistics would explain the
// labels before the factors had found which users go with which items.
constexpr float kGainOfCategories = 4;
// One key in this many is treated as new in each training step, since later data will have such.
constexpr uint64_t kDroppedOneIn = 32;
constexpr float kMinLabelVariance = 1e-4F;
constexpr float kInputPerDeviation = 0.5F;
constexpr float kMaxInput = 8;

}  // namespace

TargetStatistics::TargetStatistics(const FactorPlan& plan)
    : plan_(plan),
      slots_(1 + plan.keyed_fields.size() + plan.crosses.size()),
      width_(plan.statistics_width()),
      label_(width_),
      means_(width_),
      units_(width_) {}

std::span<const uint64_t> TargetStatistics::FindKeys(const Dataset& data,
                                                     std::span<const size_t> examples) {
  data_ = &data;
  examples_ = examples;
  keys_.resize(examples.size() * slots_);
  uint64_t* key = keys_.data();
  for (const size_t example : examples) {
    const size_t* bags = &data.offsets[example * data.fields];
    *key++ = 0;
    for (const auto& keyed : plan_.keyed_fields) *key++ = data.ids[bags[keyed.field]];
    for (const auto& [a, b] : plan_.crosses)
      *key++ = RandomBits(data.ids[bags[a]], data.ids[bags[b]]);
  }
  places_.resize(keys_.size());
  merger_.Reset(keys_.size());
  merger_.AddEach(keys_.data(), keys_.size(),
                  [this](size_t i, uint32_t place) { places_[i] = place; });
  rows_.resize(merger_.distinct().size() * width_);
  return merger_.distinct();
}

void TargetStatistics::ReadLabel(size_t example) {
  const float weight = label_[0] = data_->WeightOf(example);
  const auto label = static_cast<size_t>(data_->labels[example]);
  if (plan_.target) {
    label_[1] = weight * static_cast<float>(plan_.target->Standardise(data_->targets[example]));
    return;
  }
  // A single output is that of class 1.
  const size_t first_class = plan_.outputs == 1 ? 1 : 0;
  for (size_t i = 1; i < width_; ++i) label_[i] = label == first_class + i - 1 ? weight : 0;
}

void TargetStatistics::ComputeInputs(const std::optional<Training>& training) {
  inputs_.resize(examples_.size() * plan_.statistics());
  counts_.resize(keys_.size());
  float* input = inputs_.data();
  for (size_t row = 0; row < examples_.size(); ++row) {
    std::ranges::fill(label_, 0.0F);
    if (training && training->is_counted) ReadLabel(examples_[row]);
    const uint32_t* places = &places_[row * slots_];
    const float* all = &rows_[places[0] * width_];
    for (size_t i = 1; i < width_; ++i) {
      means_[i] = (all[i] - label_[i]) / std::max(all[0] - label_[0], 1.0F);
      const float variance = plan_.target ? 1 : means_[i] * (1 - means_[i]);
      units_[i] = kInputPerDeviation / std::sqrt(std::max(variance, kMinLabelVariance));
    }
    const size_t* bags = &data_->offsets[examples_[row] * data_->fields];
    const auto is_dropped = [&](uint32_t field) {
      return training && Scramble(data_->ids[bags[field]] ^ training->seed) % kDroppedOneIn == 0;
    };
    const auto add = [&](size_t slot, bool is_new) {
      const float* sums = &rows_[places[slot] * width_];
      // A table with limits may have dropped the example's own count.
      const float count = is_new ? 0 : std::max(sums[0] - label_[0], 0.0F);
      const float share = 1 / (count + kPriorExamples);
      counts_[row * slots_ + slot] = count;
      *input++ = count * share - 0.5F;
      for (size_t i = 1; i < width_; ++i) {
        const float excess = count > 0 ? sums[i] - label_[i] - count * means_[i] : 0;
        *input++ = std::clamp(excess * share * units_[i], -kMaxInput, kMaxInput);
      }
    };
    size_t slot = 1;
    for (const auto& keyed : plan_.keyed_fields) add(slot++, is_dropped(keyed.field));
    for (const auto& [a, b] : plan_.crosses) add(slot++, is_dropped(a) || is_dropped(b));
  }
}

void TargetStatistics::AppendGates(size_t first, const MergedIds& part, RowGates& gates) const {
  const size_t start = gates.gates.size();
  gates.gates.resize(start + part.distinct().size(), {1, 1});
  for (size_t row = 0; row + 1 < part.example_offsets.size(); ++row) {
    const float* count = &counts_[(first + row) * slots_];
    for (const auto& [field, is_number] : plan_.keyed_fields) {
      ++count;
      const float gate = *count / (*count + kHalfGateExamples);
      gates.gates[start + part.columns[part.bag_offsets[row * plan_.fields + field]]] = {
          gate, is_number ? gate : kGainOfCategories * gate};
    }
  }
}

void TargetStatistics::ComputeGradient() {
  std::ranges::fill(rows_, 0.0F);
  for (size_t row = 0; row < examples_.size(); ++row) {
    ReadLabel(examples_[row]);
    for (const uint32_t place : std::span(places_).subspan(row * slots_, slots_)) {
      for (size_t i = 0; i < width_; ++i) rows_[place * width_ + i] -= label_[i];
    }
  }
}

void RowGates::Scale(size_t table, std::span<float> rows) const {
  if (gates.empty()) return;
  const size_t width = rows.size() / gates.size();
  for (size_t row = 0; row < gates.size(); ++row) {
    for (float& value : rows.subspan(row * width, width)) value *= gates[row][table];
  }
}

}  // namespace kvtrain
