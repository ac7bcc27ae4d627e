#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "kvstore/client/operation.h"

namespace kvtrain {

// One round of an all_gather, or a read of the latest round.
class GatherOperation final : public Operation {
 public:
  // It only reads, until AddPiece is called.
  explicit GatherOperation(Key& new_key);

  void AddPiece(uint64_t total, uint64_t round, std::string_view piece);
  absl::Status Absorb(const Part& part, const proto::Reply& reply, const Bytes& frame) override;

  const Bytes& reply_frame() const { return reply_frame_; }

 private:
  Bytes reply_frame_;
};

// Cuts one worker's bytes into the rounds of an all_gather, and joins all workers' pieces again.
// It does no I/O: until done(), the caller runs NextRound() and passes the operation to Take().
class Gather {
 public:
  using Entries = std::vector<std::optional<std::string>>;

  // `own` must outlive it.
  Gather(size_t workers, std::string_view own, size_t piece_bytes);

  std::shared_ptr<GatherOperation> NextRound(Key& key) const;
  // A worker that is missing from a round while it has pieces left loses its whole entry.
  absl::Status Take(const GatherOperation& round);
  bool done() const;

  // By rank.
  Entries& entries() { return entries_; }

 private:
  bool AwaitsPieceOf(size_t rank) const;

  std::string_view own_;
  size_t piece_bytes_;
  uint64_t rounds_ = 0;
  Entries entries_;
  std::vector<uint64_t> totals_;
};

// The entries of the all_gather whose latest round `read` has fetched. An error if it took more
// than that one round.
absl::StatusOr<Gather::Entries> LastGather(size_t workers, const GatherOperation& read);

}  // namespace kvtrain
