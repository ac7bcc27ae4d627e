#include "worker/models/running_statistics.h"

#include <algorithm>
#include <optional>

#include "kvstore/base/status.h"
#include "worker/data/batches/batch_part.h"
#include "worker/models/shared_parameters.h"

namespace kvtrain {
namespace {

// Holds the count of examples, and then the sums of the statistics weighted by their examples.
constexpr const char* kStatisticsKey = "kvtrain/statistics";

}  // namespace

RunningStatistics::RunningStatistics(const ModelContext& context, const Model& model)
    : store_(context.store),
      group_(context.computes),
      copies_(model.Statistics()),
      examples_(copies_.size()) {
  if (copies_.empty()) return;
  for (const Parameter* statistic : copies_[0]) count_ += statistic->values.size();
}

absl::Status RunningStatistics::Declare() {
  if (count_ == 0) return absl::OkStatus();
  return store_.init(kStatisticsKey, std::vector<double>(1 + count_), {.reduction = true});
}

void RunningStatistics::Count(size_t batch_size) {
  for (size_t i = 0; i < examples_.size(); ++i)
    examples_[i] += BatchPart{i, examples_.size()}.Size(batch_size);
}

absl::Status RunningStatistics::Publish() { return Push(/*weighted=*/true); }

absl::Status RunningStatistics::PublishFirst() {
  // A weighted round in which none has had examples leaves the mean alone.
  KVTRAIN_TRY(Push(/*weighted=*/false));
  return Publish();
}

absl::Status RunningStatistics::Push(bool weighted) {
  if (count_ == 0) return absl::OkStatus();
  const std::vector<double> state = Save();
  KVTRAIN_TRY(CheckDevices(group_));
  std::vector<double> sums(1 + count_);
  for (size_t first = 0; first < state.size(); first += sums.size()) {
    const double weight = weighted ? state[first] : 1;
    sums[0] += weight;
    for (size_t i = 1; i < sums.size(); ++i) sums[i] += weight * state[first + i];
  }
  // If none has had any examples, the last mean stands.
  if (sums[0] == 0) return store_.push(kStatisticsKey, std::nullopt);
  return store_.push(kStatisticsKey, sums);
}

absl::Status RunningStatistics::AdoptMean() {
  KVTRAIN_ASSIGN(const std::vector<NamedTensor> mean, Mean());
  std::ranges::fill(examples_, 0);
  return Assign(mean);
}

absl::StatusOr<std::vector<NamedTensor>> RunningStatistics::Mean() {
  std::vector<NamedTensor> tensors;
  if (count_ == 0) return tensors;
  std::vector<double> sums(1 + count_);
  KVTRAIN_TRY(store_.pull(kStatisticsKey, sums));
  size_t index = 0;
  for (const Parameter* statistic : copies_[0]) {
    tensors.push_back(Exported(*statistic));
    if (sums[0] == 0) continue;
    for (float& value : std::get<std::vector<float>>(tensors.back().values))
      value = static_cast<float>(sums[++index] / sums[0]);
  }
  return tensors;
}

absl::Status RunningStatistics::Assign(std::span<const NamedTensor> tensors) {
  for (const std::vector<const Parameter*>& copy : copies_) {
    for (const Parameter* statistic : copy) {
      const auto tensor = std::ranges::find(tensors, statistic->name, &NamedTensor::name);
      if (tensor == tensors.end()) continue;
      const auto& values = std::get<std::vector<float>>(tensor->values);
      if (values.size() == statistic->values.size())
        statistic->values.Upload(values.data(), values.size());
    }
  }
  return CheckDevices(group_);
}

std::vector<double> RunningStatistics::Save() const {
  std::vector<double> state;
  for (size_t i = 0; count_ > 0 && i < copies_.size(); ++i) {
    state.push_back(static_cast<double>(examples_[i]));
    for (const Parameter* statistic : copies_[i]) {
      const NamedTensor own = Exported(*statistic);
      const auto& values = std::get<std::vector<float>>(own.values);
      state.insert(state.end(), values.begin(), values.end());
    }
  }
  return state;
}

absl::StatusOr<bool> RunningStatistics::Restore(std::span<const double> state) {
  if (count_ == 0 || state.size() != copies_.size() * (1 + count_)) return false;
  auto next = state.begin();
  for (size_t i = 0; i < copies_.size(); ++i) {
    examples_[i] = static_cast<size_t>(*next++);
    for (const Parameter* statistic : copies_[i]) {
      std::vector<float> values(statistic->values.size());
      for (float& value : values) value = static_cast<float>(*next++);
      statistic->values.Upload(values.data(), values.size());
    }
  }
  KVTRAIN_TRY(CheckDevices(group_));
  return true;
}

}  // namespace kvtrain
