// What synchronous rounds must compute, done one after another on whole keys, with no chunks,
// partitions or messages.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "kernels/codec.h"
#include "kernels/optimizer.h"

namespace kvtrain::sim {

struct ReferencePush {
  size_t rank = 0;
  std::optional<std::vector<float>> gradient;
  // The ids of the rows, for a table.
  std::vector<uint64_t> ids;
  std::optional<double> weight;
};

class ReferenceKey {
 public:
  // Jobs must have chunks of this size, since those end topk's blocks.
  static constexpr size_t kChunkValues = 512;

  ReferenceKey(const std::vector<float>& first, const Codec& codec);

  // `pushes` are in rank order.
  void Round(const std::vector<ReferencePush>& pushes,
             const std::optional<optim::Optimizer>& optimizer);

  std::vector<float> exact() const { return {row_.data(), row_.data() + visible_.size()}; }
  // What a pull gives.
  const std::vector<float>& visible() const { return visible_; }

 private:
  const Codec codec_;
  std::vector<float> row_;
  std::vector<float> visible_;
  std::map<size_t, std::vector<float>> residuals_;
  std::vector<float> sum_residual_;
  uint64_t steps_ = 0;
};

// A table whose rows start as zeros.
class ReferenceTable {
 public:
  explicit ReferenceTable(size_t dim) : dim_(dim) {}

  void Round(const std::vector<ReferencePush>& pushes, const optim::Optimizer& optimizer);
  std::vector<float> Rows(const std::vector<uint64_t>& ids) const;
  size_t size() const { return rows_.size(); }

 private:
  const size_t dim_;
  std::map<uint64_t, std::vector<float>> rows_;
  uint64_t steps_ = 0;
};

}  // namespace kvtrain::sim
