#include "tests/sim/training_plan.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

namespace kvtrain::sim {
namespace {

// Whole multiples of 60, which any number of workers up to 6 divides.
std::vector<float> DivisibleValues(Random& random, size_t count) {
  std::vector<float> values(count);
  for (float& value : values) value = 60 * (static_cast<float>(random.Below(17)) - 8);
  return values;
}

}  // namespace

TrainingPlan::TrainingPlan(Random random, size_t workers, bool elastic)
    : gradients_(random.Fork(1)), elastic_(elastic), dense_size_(1024 + random.Below(512)) {
  using Type = Compression::Type;
  const std::array<std::pair<Type, Codec>, 4> codecs = {{
      {Type::kNone, {Encoding::kFloat32}},
      {Type::kTwoBit, {Encoding::kTwoBit, 200, -200}},
      {Type::kTwoBitAuto, {Encoding::kTwoBitAuto}},
      {Type::kTopK, {Encoding::kTopK}},
  }};
  const auto& [type, codec] = codecs[elastic ? 0 : random.Below(codecs.size())];
  compression_ = {type, 200, -200};
  optimizer_ = optim::Adam{};
  if (random.Below(2) == 0) optimizer_ = optim::SGD{.momentum = 0.9};

  for (uint64_t count = 2 + random.Below(2), step = 0; count > 0; --count) {
    const size_t length = 1 + random.Below(3);
    Epoch epoch{.first_step = step, .end_step = step + length, .full_worker = random.Below(64)};
    if (random.Below(2) == 0) epoch.join_steps.resize(workers);
    for (size_t& join_step : epoch.join_steps) join_step = step + random.Below(length + 1);
    step = epoch.end_step;
    epochs_.push_back(std::move(epoch));
  }
  ComputeValues(workers, codec);
}

const TrainingPlan::Epoch& TrainingPlan::EpochOf(size_t step) const {
  return *std::ranges::find_if(epochs_, [&](const Epoch& epoch) { return step < epoch.end_step; });
}

size_t TrainingPlan::EndStepOf(size_t rank, const Epoch& epoch,
                               const std::vector<size_t>& present) {
  const bool full = epoch.join_steps.empty() || rank == present[epoch.full_worker % present.size()];
  return full ? epoch.end_step : epoch.join_steps[rank];
}

Random TrainingPlan::RandomFor(size_t step, size_t rank) const {
  return gradients_.Fork(step).Fork(elastic_ ? 0 : rank);
}

ReferencePush TrainingPlan::DensePush(size_t step, size_t rank) const {
  Random random = RandomFor(step, rank);
  return {.rank = rank, .gradient = DivisibleValues(random, dense_size_), .weight = 1};
}

ReferencePush TrainingPlan::TablePush(size_t step, size_t rank) const {
  Random random = RandomFor(step, rank).Fork(1);
  ReferencePush push{.rank = rank, .ids = std::vector<uint64_t>(1 + random.Below(6)), .weight = 1};
  for (uint64_t& id : push.ids) id = Scramble(random.Below(20));
  push.gradient = DivisibleValues(random, push.ids.size() * kTableDim);
  return push;
}

void TrainingPlan::ComputeValues(size_t workers, const Codec& codec) {
  Random random = gradients_;
  ReferenceKey key(DivisibleValues(random, dense_size_), codec);
  ReferenceTable table(kTableDim);
  values_.push_back({key.exact(), key.visible()});
  std::vector<size_t> ranks(elastic_ ? 1 : workers);
  std::iota(ranks.begin(), ranks.end(), 0);
  for (size_t step = 0; step < steps(); ++step) {
    std::vector<ReferencePush> dense_pushes;
    std::vector<ReferencePush> table_pushes;
    for (const size_t rank : ranks) {
      if (step >= EndStepOf(rank, EpochOf(step), ranks)) continue;
      dense_pushes.push_back(DensePush(step, rank));
      table_pushes.push_back(TablePush(step, rank));
    }
    key.Round(dense_pushes, optimizer_);
    table.Round(table_pushes, optimizer_);

    Values values{key.exact(), key.visible(), values_.back().rows};
    for (const ReferencePush& push : table_pushes) {
      for (const uint64_t id : push.ids) values.rows[id] = table.Rows({id});
    }
    values_.push_back(std::move(values));
  }
}

}  // namespace kvtrain::sim
