#pragma once

#include <span>
#include <vector>

#include "kernels/ops/sparse_algebra.h"
#include "worker/data/batch_part.h"
#include "worker/data/dataset.h"

namespace kvtrain {

// The arithmetic of the sparse linear model, for one processor's part of each batch.
class Regression {
 public:
  Regression(Compute& compute, BatchPart part, size_t most_examples, size_t outputs)
      : compute_(compute),
        part_(part),
        outputs_(outputs),
        transposed_(compute),
        labels_(compute.device(), part.MostSize(most_examples)),
        ones_(compute.device(), labels_.size()),
        losses_(compute.device(), labels_.size()),
        logits_(compute.device(), labels_.size() * outputs),
        logit_gradient_(compute.device(), logits_.size()),
        bias_(compute.device(), outputs) {
    compute.Run(ops::Fill{1, ones_.size(), ones_.data()});
  }

  // Appends the distinct ids of its part to `ids`. The next calls take the rows for all of those.
  void Load(const Dataset& data, std::span<const size_t> batch, std::vector<uint64_t>& ids) {
    host_offsets_.assign(1, 0);
    host_ids_.clear();
    host_values_.clear();
    host_labels_.clear();
    for (const size_t example : part_.Of(batch)) {
      const size_t begin = data.offsets[example];
      const size_t end = data.offsets[example + 1];
      host_ids_.insert(host_ids_.end(), data.ids.data() + begin, data.ids.data() + end);
      host_values_.insert(host_values_.end(), data.values.data() + begin, data.values.data() + end);
      host_offsets_.push_back(host_ids_.size());
      host_labels_.push_back(data.labels[example]);
    }
    batch_size_ = batch.size();
    labels_.Upload(host_labels_.data(), host_labels_.size());
    features_ = {host_labels_.size(), host_ids_.size(), Send(host_offsets_, offsets_),
                 Send(host_ids_, ids_), Send(host_values_, values_)};
    transposed_.Assign(features_);

    first_value_ = ids.size() * outputs_;
    const size_t count = transposed_.id_count();
    ids.resize(ids.size() + count);
    compute_.device().Download(transposed_.ids(), count * sizeof(uint64_t),
                               ids.data() + ids.size() - count);
  }

  void Forward(const std::vector<float>& rows, const std::vector<float>& bias) {
    rows_.Reserve(compute_.device(), RowValues());
    rows_.Upload(rows.data() + first_value_, RowValues());
    bias_.Upload(bias.data(), outputs_);
    compute_.Run(ops::SparseProduct{
        features_, Rows::Sparse(transposed_.ids(), rows_.data(), transposed_.id_count(), outputs_),
        logits_.data()});
    compute_.Run(
        ops::AddBias{Activation::kNone, bias_.data(), features_.rows, outputs_, logits_.data()});
  }

  // The rows and the bias have served, so their gradients take their place.
  void Backward() {
    const size_t count = features_.rows;
    if (count == 0) return compute_.Run(ops::Fill{0, outputs_, bias_.data()});
    compute_.Run(ops::CrossEntropy{logits_.data(), count, outputs_, labels_.data(), 0,
                                   1 / static_cast<float>(batch_size_), losses_.data(),
                                   logit_gradient_.data()});
    transposed_.MultiplyToRowSparse(Rows::Dense(logit_gradient_.data(), count, outputs_),
                                    rows_.data());
    compute_.Multiply({ones_.data(), 1, count}, {logit_gradient_.data(), count, outputs_},
                      bias_.data());
  }

  // These write to this part's place in arrays for the whole batch.
  void ReadLogits(float* logits) const {
    logits_.Download(features_.rows * outputs_, logits + part_.First(batch_size_) * outputs_);
  }
  void ReadResults(float* losses, float* row_gradients, float* bias_gradients) const {
    losses_.Download(features_.rows, losses + part_.First(batch_size_));
    rows_.Download(RowValues(), row_gradients + first_value_);
    bias_.Download(outputs_, bias_gradients + part_.index * outputs_);
  }

 private:
  size_t RowValues() const { return transposed_.id_count() * outputs_; }

  template <typename T>
  const T* Send(const std::vector<T>& values, DeviceArray<T>& array) {
    array.Reserve(compute_.device(), values.size());
    array.Upload(values.data(), values.size());
    return array.data();
  }

  Compute& compute_;
  const BatchPart part_;
  const size_t outputs_;
  size_t batch_size_ = 0;
  size_t first_value_ = 0;

  std::vector<uint64_t> host_offsets_;
  std::vector<uint64_t> host_ids_;
  std::vector<float> host_values_;
  std::vector<int32_t> host_labels_;
  DeviceArray<uint64_t> offsets_;
  DeviceArray<uint64_t> ids_;
  DeviceArray<float> values_;
  Csr features_;
  TransposedCsr transposed_;

  DeviceArray<int32_t> labels_;
  DeviceArray<float> ones_;
  DeviceArray<float> losses_;
  DeviceArray<float> logits_;
  DeviceArray<float> logit_gradient_;
  DeviceArray<float> rows_;
  DeviceArray<float> bias_;
};

}  // namespace kvtrain
