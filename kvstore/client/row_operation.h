#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "kvstore/client/operation.h"
#include "kvstore/client/row_routes.h"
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
  absl::StatusOr<const RowRoutes*> RoutesOfPush(std::span<const uint64_t> ids);
  // Lays out the frames, with `row_bytes` for each row after the ids, writes the ids, and points
  // `rows_` at the room for the rows.
  void PlaceIds(const RowRoutes& routes, size_t row_bytes);
  absl::Status PlaceRows(std::span<const uint64_t> ids, const std::byte* working_rows);
  absl::StatusOr<uint64_t> PlaceCompressedRows(std::span<const uint64_t> ids, const std::byte* rows,
                                               Random rounding);
  // Sums the rows of each distinct id into `sums`, which has an array for each partition.
  void MergeRows(const RowRoutes& routes, const std::byte* working_rows,
                 std::span<std::byte* const> sums);
  // Copies the replies' rows to the output, in the order of the caller's ids.
  void WriteOutput();

  TensorAccess access_;
  const std::shared_ptr<RowRoutes> routes_ = std::make_shared<RowRoutes>();
  // The sums of a push that is to be compressed.
  std::vector<float> merged_rows_;
  // These four are by partition.
  std::vector<std::byte*> rows_;
  std::vector<std::byte*> merged_starts_;
  std::vector<uint32_t> rows_seen_;
  std::vector<Bytes> replies_;
  Tensor out_;
  uint64_t row_count_ = 0;
};

}  // namespace kvtrain
