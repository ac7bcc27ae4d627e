#include "worker/models/sparse_linear.h"

#include <algorithm>
#include <deque>
#include <mutex>
#include <numeric>
#include <utility>

#include "kvstore/base/status.h"
#include "worker/models/regression.h"

namespace kvtrain {
namespace {

constexpr const char* kWeight = "weight";
constexpr const char* kBias = "bias";

// A table's rows pass through the host, so that is also where the parts are put together.
class SparseLinear final : public Model {
 public:
  SparseLinear(const ModelContext& context, Table table)
      : store_(context.store),
        group_(context.computes),
        table_(std::move(table)),
        outputs_(context.outputs),
        bias_(outputs_),
        bias_gradients_(group_.size() * outputs_),
        losses_(context.most_examples) {
    for (size_t i = 0; i < group_.size(); ++i) {
      parts_.emplace_back(group_[i], BatchPart{i, group_.size()}, context.most_examples, outputs_);
    }
  }

  absl::Status Declare() { return store_.broadcast(kBias, bias_, bias_); }

  absl::StatusOr<double> Step(const Dataset& data, std::span<const size_t> examples,
                              uint64_t /*step*/) override {
    KVTRAIN_TRY(Forward(data, examples));
    for (Regression& part : parts_) part.Backward();
    for (Regression& part : parts_) {
      part.ReadResults(losses_.data(), rows_.data(), bias_gradients_.data());
    }
    KVTRAIN_TRY(CheckDevices(group_));
    for (size_t i = outputs_; i < bias_gradients_.size(); ++i) {
      bias_gradients_[i % outputs_] += bias_gradients_[i];
    }

    const PushOptions options{.weight = static_cast<double>(examples.size())};
    KVTRAIN_TRY(table_.push(ids_, rows_, options));
    bias_arrival_ =
        store_.pushpull_async(kBias, ConstTensor(bias_gradients_.data(), outputs_), bias_, options);
    return std::accumulate(losses_.data(), losses_.data() + examples.size(), 0.0);
  }

  absl::Status Settle() override { return bias_arrival_.wait(); }

  absl::Status Refresh(bool exact) override {
    KVTRAIN_TRY(Settle());
    return store_.pull(kBias, bias_, {.exact = exact});
  }

  absl::Status Predict(const Dataset& data, std::span<const size_t> examples,
                       float* logits) override {
    const std::lock_guard lock(predicting_);
    KVTRAIN_TRY(Forward(data, examples));
    for (const Regression& part : parts_) part.ReadLogits(logits);
    return CheckDevices(group_);
  }

  absl::StatusOr<std::vector<NamedTensor>> Export() override {
    KVTRAIN_ASSIGN(TableContents table, table_.contents());
    // Exported ids are signed, which puts those from 2^63 up first.
    std::vector<int64_t> ids(table.ids.begin(), table.ids.end());
    const auto negative =
        std::partition_point(ids.begin(), ids.end(), [](int64_t id) { return id >= 0; });
    const ptrdiff_t moved_values = (negative - ids.begin()) * static_cast<ptrdiff_t>(outputs_);
    std::rotate(ids.begin(), negative, ids.end());
    std::rotate(table.rows.begin(), table.rows.begin() + moved_values, table.rows.end());

    const uint64_t count = ids.size();
    std::vector<NamedTensor> tensors;
    tensors.push_back({absl::StrCat(kWeight, ".ids"), {count}, std::move(ids)});
    tensors.push_back({absl::StrCat(kWeight, ".rows"), {count, outputs_}, std::move(table.rows)});
    tensors.push_back({kBias, {outputs_}, bias_});
    return tensors;
  }

 private:
  absl::Status Forward(const Dataset& data, std::span<const size_t> examples) {
    ids_.clear();
    for (Regression& part : parts_) part.Load(data, examples, ids_);
    KVTRAIN_TRY(CheckDevices(group_));
    rows_.resize(ids_.size() * outputs_);
    KVTRAIN_TRY(table_.pull(ids_, rows_));
    KVTRAIN_TRY(Settle());
    for (Regression& part : parts_) part.Forward(rows_, bias_);
    return absl::OkStatus();
  }

  KVStore& store_;
  ComputeGroup& group_;
  Table table_;
  const size_t outputs_;
  std::deque<Regression> parts_;
  std::mutex predicting_;

  std::vector<float> bias_;
  std::vector<float> bias_gradients_;
  Future bias_arrival_;
  std::vector<uint64_t> ids_;
  std::vector<float> rows_;
  std::vector<float> losses_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Model>> MakeSparseLinear(const ModelContext& context) {
  KVTRAIN_ASSIGN(Table table, context.store.table(kWeight, {.dim = context.outputs,
                                                            .init = TableOptions::Init::kZeros}));
  auto model = std::make_unique<SparseLinear>(context, std::move(table));
  KVTRAIN_TRY(model->Declare());
  return model;
}

}  // namespace kvtrain
