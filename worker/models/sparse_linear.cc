#include "worker/models/sparse_linear.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "kernels/cpu/sparse.h"
#include "kvstore/base/status.h"

namespace kvtrain {
namespace {

constexpr const char* kWeight = "weight";
constexpr const char* kBias = "bias";

class SparseLinear final : public Model {
 public:
  SparseLinear(const ModelContext& context, Table table)
      : store_(context.store),
        compute_(context.compute),
        table_(std::move(table)),
        outputs_(context.outputs),
        bias_(outputs_),
        bias_gradient_(outputs_),
        logits_(context.most_examples * outputs_),
        logit_gradient_(logits_.size()),
        labels_(context.most_examples),
        losses_(context.most_examples) {}

  absl::Status Declare() { return store_.broadcast(kBias, bias_, bias_); }

  absl::StatusOr<double> Step(const Dataset& data, std::span<const size_t> examples) override {
    KVTRAIN_TRY(Predict(data, examples, logits_.data()));
    const Matrix logits{logits_.data(), examples.size(), outputs_};
    for (size_t i = 0; i < examples.size(); ++i) labels_[i] = data.labels[examples[i]];
    compute_.CrossEntropy(logits, labels_.data(), losses_.data(), logit_gradient_.data());
    compute_.BiasBackward(Activation::kNone, logits, logit_gradient_.data(), bias_gradient_.data());
    // The rows have served, so their gradients take their place.
    cpu::SparseTransposeMultiply(Features(), logit_gradient_.data(), outputs_, rows_.data());

    const PushOptions options{.weight = static_cast<double>(examples.size())};
    KVTRAIN_TRY(table_.push(ids_, rows_, options));
    bias_arrival_ = store_.pushpull_async(kBias, bias_gradient_, bias_, options);
    return std::accumulate(losses_.data(), losses_.data() + examples.size(), 0.0);
  }

  absl::Status Settle() override { return bias_arrival_.wait(); }

  absl::Status Refresh(bool exact) override {
    KVTRAIN_TRY(Settle());
    return store_.pull(kBias, bias_, {.exact = exact});
  }

  absl::Status Predict(const Dataset& data, std::span<const size_t> examples,
                       float* logits) override {
    Gather(data, examples);
    rows_.resize(ids_.size() * outputs_);
    KVTRAIN_TRY(table_.pull(ids_, rows_));
    KVTRAIN_TRY(Settle());
    KVTRAIN_TRY(cpu::CheckCsr(Features()));
    cpu::SparseMultiply(Features(), rows_.data(), outputs_, logits);
    compute_.BiasForward(Activation::kNone, bias_.data(), examples.size(), outputs_, logits);
    return absl::OkStatus();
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
  // Makes the batch a matrix with a column for each of its distinct ids.
  void Gather(const Dataset& data, std::span<const size_t> examples) {
    offsets_.assign(1, 0);
    entries_.clear();
    values_.clear();
    for (const size_t example : examples) {
      for (size_t i = data.offsets[example]; i < data.offsets[example + 1]; ++i) {
        entries_.emplace_back(data.ids[i], values_.size());
        values_.push_back(data.values[i]);
      }
      offsets_.push_back(values_.size());
    }
    std::sort(entries_.begin(), entries_.end(),
              [](const auto& a, const auto& b) { return a.first < b.first; });
    ids_.clear();
    columns_.resize(entries_.size());
    for (const auto& [id, position] : entries_) {
      if (ids_.empty() || ids_.back() != id) ids_.push_back(id);
      columns_[position] = static_cast<uint32_t>(ids_.size() - 1);
    }
  }

  cpu::Csr Features() const {
    return {offsets_.size() - 1, ids_.size(), offsets_, columns_, values_};
  }

  KVStore& store_;
  Compute& compute_;
  Table table_;
  const size_t outputs_;

  std::vector<float> bias_;
  std::vector<float> bias_gradient_;
  Future bias_arrival_;

  std::vector<std::pair<uint64_t, size_t>> entries_;
  std::vector<uint64_t> ids_;
  std::vector<size_t> offsets_;
  std::vector<uint32_t> columns_;
  std::vector<float> values_;

  std::vector<float> rows_;
  std::vector<float> logits_;
  std::vector<float> logit_gradient_;
  std::vector<int32_t> labels_;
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
