#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "kvstore/base/id_merger.h"
#include "kvstore/client/operation.h"
#include "kvstore/client/tensor_access.h"

namespace kvtrain {

// An init, push or pull of a table or a row-sparse key, with a part for each partition. A part's
// frame is its distinct ids, followed in a push by their rows.
class RowOperation final : public Operation {
 public:
  void Start(proto::Request::Action new_action, Key& new_key);

  // Each use of the operation makes one of these calls. The callers have checked the tensors.
  absl::Status AddFirstValues(ConstTensor matrix);
  // Returns how many rows compression marked as not finite.
  absl::StatusOr<uint64_t> AddPush(const std::optional<RowSparse>& gradient,
                                   std::optional<double> weight, Random rounding);
  absl::Status AddPull(std::span<const uint64_t> ids, Tensor out, bool create, bool exact);
  void AddPullOfAll(proto::Pull::Subject subject);

  absl::Status Absorb(const Part& part, const proto::Reply& reply, const Bytes& frame) override;

  // The results of a pull of all rows, once it is done.
  uint64_t row_count() const { return row_count_; }
  TableContents TakeContents();

 private:
  // Lays out the frames, with `row_bytes` for each row after the ids, and writes the ids.
  absl::StatusOr<std::byte*> PlaceIds(std::span<const uint64_t> ids, size_t row_bytes);
  absl::Status PlaceRows(std::span<const uint64_t> ids, const std::byte* working_rows);
  absl::StatusOr<uint64_t> PlaceCompressedRows(std::span<const uint64_t> ids, const std::byte* rows,
                                               Random rounding);
  // Sums the rows of each distinct id into target(its number).
  template <typename Target>
  void MergeRows(const std::byte* working_rows, Target target) const;
  std::byte* RowInFrame(std::byte* frames, uint32_t number, size_t row_bytes) const;

  // Where a distinct id is: in which partition's frame, and at which index among its ids.
  struct Place {
    uint32_t partition;
    uint32_t index;
  };

  TensorAccess access_;
  IdMerger merger_;
  // For each of the caller's ids, its number among the distinct ones.
  std::vector<uint32_t> numbers_;
  std::vector<Place> places_;
  std::vector<float> merged_rows_;
  // By partition.
  std::vector<size_t> id_counts_;
  std::vector<Bytes> replies_;
  Tensor out_;
  uint64_t row_count_ = 0;
};

}  // namespace kvtrain
