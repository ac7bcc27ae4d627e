// Operations on what the servers keep of a key, other than pushes and pulls of its values.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "kvstore/client/operation.h"

namespace kvtrain {

// An operation with a part for each of a key's chunks, or for each partition's rows.
class ShardOperation : public Operation {
 protected:
  ShardOperation(proto::Request::Action new_action, Key& new_key);

  // The place of a part in `parts`.
  size_t IndexOf(const Part& part) const;
};

// Sends the key's optimizer to the servers without a push.
class Announcement final : public ShardOperation {
 public:
  explicit Announcement(Key& new_key);
  void Describe(proto::Request& request) const override;

 private:
  const OptimizerSetting setting_;
};

// A round that gives the squared norm of its sum.
class Measurement final : public ShardOperation {
 public:
  // `out` is written when the last reply arrives.
  Measurement(Key& new_key, const PushSpec& spec, double& out);
  absl::Status Absorb(const Part& part, const proto::Reply& reply, const Bytes& frame) override;

 private:
  std::vector<double> squares_;
  double& out_;
};

// A pull that keeps each shard's reply as it comes.
class StateRead final : public ShardOperation {
 public:
  struct Answer {
    proto::StateHeader header;
    Bytes frame;
  };

  StateRead(Key& new_key, proto::Pull::Subject subject);
  uint64_t ViewVersion(const Part& part) const override;
  absl::Status Absorb(const Part& part, const proto::Reply& reply, const Bytes& frame) override;

  // By chunk, or by partition.
  const std::vector<Answer>& answers() const { return answers_; }

 private:
  std::vector<Answer> answers_;
};

// A pull that moves no data. Like any pull, it waits for the key's first values, and until this
// worker's pushes have been applied.
std::shared_ptr<Operation> AwaitOwnPushes(Key& key);

// The places of `ids`, in rising order of the ids.
std::vector<size_t> RisingOrder(std::span<const uint64_t> ids);
// The same, but an error if an id comes twice, or if the key has no room for its row.
absl::StatusOr<std::vector<size_t>> OrderOfWrite(const KeyLayout& layout,
                                                 std::span<const uint64_t> ids);

// Sets part of each shard. Each use takes one of the Place calls, whose values are of the key's
// working type, on the host.
class StateWrite final : public ShardOperation {
 public:
  StateWrite(Key& new_key, proto::Write write);
  void Describe(proto::Request& request) const override;

  // `arrays` arrays of a dense key's size, one after another.
  void PlaceArrays(const std::byte* values, size_t arrays);
  // Rows of a dense key, along its first dimension.
  absl::Status PlaceDenseRows(std::span<const uint64_t> ids, const std::byte* rows);
  // `width` values for each id, of a table or a row-sparse key.
  absl::Status PlaceRows(std::span<const uint64_t> ids, const std::byte* rows, size_t width);
  // The same for only the ids at the places in `order`, a range of their OrderOfWrite.
  absl::Status PlaceOrderedRows(std::span<const uint64_t> ids, std::span<const size_t> order,
                                const std::byte* rows, size_t width);

 private:
  // Lays out the frames, with `entry_bytes` for each of a part's `counts`.
  std::byte* PrepareFrames(std::span<const size_t> counts, size_t entry_bytes);

  const proto::Write write_;
};

}  // namespace kvtrain
