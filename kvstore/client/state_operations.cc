#include "kvstore/client/state_operations.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "kvstore/base/status.h"
#include "kvstore/wire/limits.h"

namespace kvtrain {

using proto::Request;

std::shared_ptr<Operation> AwaitOwnPushes(Key& key) {
  return std::make_shared<StateRead>(key, proto::Pull::SQUARED_NORM);
}

std::vector<size_t> RisingOrder(std::span<const uint64_t> ids) {
  std::vector<size_t> order(ids.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](size_t a, size_t b) { return ids[a] < ids[b]; });
  return order;
}

absl::StatusOr<std::vector<size_t>> OrderOfWrite(const KeyLayout& layout,
                                                 std::span<const uint64_t> ids) {
  std::vector<size_t> order = RisingOrder(ids);
  const auto id_at = [&](size_t i) { return ids[i]; };
  if (const auto twice = std::ranges::adjacent_find(order, {}, id_at); twice != order.end()) {
    return Invalid(layout.Label(), ": row ", ids[*twice], " is given twice");
  }
  if (!order.empty()) KVTRAIN_TRY(layout.CheckRow(ids[order.back()]));
  if (layout.spec().max_rows() == 0) return order;
  std::vector<size_t> counts(layout.partitions());
  for (const uint64_t id : ids) ++counts[layout.PartitionOfRow(id)];
  for (uint32_t partition = 0; partition < counts.size(); ++partition) {
    if (counts[partition] > layout.MaxRowsIn(partition)) {
      return Invalid(layout.Label(), ": ", counts[partition], " of the ", ids.size(),
                     " rows fall into a partition whose share of max_rows is ",
                     layout.MaxRowsIn(partition), "; raise max_rows");
    }
  }
  return order;
}

ShardOperation::ShardOperation(Request::Action new_action, Key& new_key) {
  Reset(new_action, &new_key);
  const KeyLayout& layout = key->layout;
  if (!layout.is_dense()) {
    AddPartForEachPartition(layout.partitions());
    return;
  }
  for (uint64_t chunk = 0; chunk < layout.chunks(); ++chunk) {
    parts.push_back({layout.PartitionOfChunk(chunk), chunk});
  }
}

size_t ShardOperation::IndexOf(const Part& part) const {
  return key->layout.is_dense() ? part.chunk : part.partition;
}

Announcement::Announcement(Key& new_key)
    : ShardOperation(Request::CONFIGURE, new_key), setting_(*new_key.setting) {
  detached = true;
}

void Announcement::Describe(Request& request) const {
  Operation::Describe(request);
  ToProto(setting_, *request.mutable_optimizer());
}

Measurement::Measurement(Key& new_key, const PushSpec& spec, double& out)
    : ShardOperation(Request::EXCHANGE, new_key), squares_(parts.size()), out_(out) {
  push = spec;
  pull = {proto::Pull::SQUARED_NORM, key->layout.working().encoding};
}

absl::Status Measurement::Absorb(const Part& part, const proto::Reply& reply,
                                 const Bytes& /*frame*/) {
  squares_[IndexOf(part)] = reply.squared_norm();
  // In the order of the shards, so that every worker gets the same bits.
  if (open_parts == 1) out_ = std::accumulate(squares_.begin(), squares_.end(), 0.0);
  return absl::OkStatus();
}

StateRead::StateRead(Key& new_key, proto::Pull::Subject subject)
    : ShardOperation(Request::EXCHANGE, new_key), answers_(parts.size()) {
  pull = {subject, key->layout.working().encoding};
  if (subject == proto::Pull::CHANGED_IDS && key->view_versions.empty()) {
    key->view_versions.resize(parts.size());
  }
}

uint64_t StateRead::ViewVersion(const Part& part) const {
  return pull->subject == proto::Pull::CHANGED_IDS ? key->view_versions[IndexOf(part)] : 0;
}

absl::Status StateRead::Absorb(const Part& part, const proto::Reply& reply, const Bytes& frame) {
  if (pull->subject == proto::Pull::CHANGED_IDS) {
    key->view_versions[IndexOf(part)] = reply.view_version();
  }
  answers_[IndexOf(part)] = {reply.state(), frame};
  return absl::OkStatus();
}

StateWrite::StateWrite(Key& new_key, proto::Write write)
    : ShardOperation(Request::WRITE, new_key), write_(std::move(write)) {}

void StateWrite::Describe(Request& request) const {
  Operation::Describe(request);
  *request.mutable_write() = write_;
}

std::byte* StateWrite::PrepareFrames(std::span<const size_t> counts, size_t entry_bytes) {
  size_t offset = 0;
  for (Part& part : parts) {
    part.offset = offset;
    part.bytes = counts[IndexOf(part)] * entry_bytes;
    offset += part.bytes;
  }
  return payload.Prepare(offset, key->arena);
}

void StateWrite::PlaceArrays(const std::byte* values, size_t arrays) {
  const KeyLayout& layout = key->layout;
  std::vector<size_t> counts(parts.size());
  for (const Part& part : parts) counts[part.chunk] = layout.ChunkValues(part.chunk);
  std::byte* out = PrepareFrames(counts, layout.WorkingBytes(arrays));
  for (const Part& part : parts) {
    for (size_t array = 0; array < arrays; ++array) {
      const size_t first = array * layout.values() + layout.ChunkStart(part.chunk);
      out = std::copy_n(values + layout.WorkingBytes(first),
                        layout.WorkingBytes(counts[part.chunk]), out);
    }
  }
}

absl::Status StateWrite::PlaceDenseRows(std::span<const uint64_t> ids, const std::byte* rows) {
  const KeyLayout& layout = key->layout;
  KVTRAIN_ASSIGN(const std::vector<size_t> order, OrderOfWrite(layout, ids));
  const size_t width = ids.empty() ? 0 : layout.values() / layout.spec().shape(0);
  const uint64_t chunk_values = layout.spec().chunk_values();
  std::vector<size_t> counts(parts.size());
  for (const uint64_t id : ids) {
    for (size_t column = 0; column < width; ++column)
      ++counts[(id * width + column) / chunk_values];
  }

  const size_t value_bytes = layout.WorkingBytes(1);
  std::byte* const frames = PrepareFrames(counts, sizeof(uint32_t) + value_bytes);
  std::vector<size_t> placed(parts.size());
  for (const size_t i : order) {
    for (size_t column = 0; column < width; ++column) {
      const uint64_t position = ids[i] * width + column;
      const uint64_t chunk = position / chunk_values;
      std::byte* const frame = frames + parts[chunk].offset;
      const size_t entry = placed[chunk]++;
      StoreAt(frame, entry, static_cast<uint32_t>(position % chunk_values));
      std::copy_n(rows + (i * width + column) * value_bytes, value_bytes,
                  frame + counts[chunk] * sizeof(uint32_t) + entry * value_bytes);
    }
  }
  // A write makes workers fetch their whole views of a chunk again.
  std::erase_if(parts, [](const Part& part) { return part.bytes == 0; });
  return absl::OkStatus();
}

absl::Status StateWrite::PlaceRows(std::span<const uint64_t> ids, const std::byte* rows,
                                   size_t width) {
  KVTRAIN_ASSIGN(const std::vector<size_t> order, OrderOfWrite(key->layout, ids));
  return PlaceOrderedRows(ids, order, rows, width);
}

absl::Status StateWrite::PlaceOrderedRows(std::span<const uint64_t> ids,
                                          std::span<const size_t> order, const std::byte* rows,
                                          size_t width) {
  const KeyLayout& layout = key->layout;
  const size_t row_bytes = layout.WorkingBytes(width);
  const size_t entry_bytes = sizeof(uint64_t) + row_bytes;
  std::vector<size_t> counts(parts.size());
  for (const size_t i : order) ++counts[layout.PartitionOfRow(ids[i])];
  if (const size_t most = std::ranges::max(counts); most > kMaxFrameBytes / entry_bytes) {
    return Invalid(layout.Label(), ": one call may move at most ", kMaxFrameBytes / entry_bytes,
                   " rows of one partition, not ", most);
  }

  std::byte* const frames = PrepareFrames(counts, entry_bytes);
  std::vector<size_t> placed(parts.size());
  for (const size_t i : order) {
    const uint32_t partition = layout.PartitionOfRow(ids[i]);
    std::byte* const frame = frames + parts[partition].offset;
    const size_t entry = placed[partition]++;
    StoreAt(frame, entry, ids[i]);
    std::copy_n(rows + i * row_bytes, row_bytes,
                frame + counts[partition] * sizeof(uint64_t) + entry * row_bytes);
  }
  return absl::OkStatus();
}

}  // namespace kvtrain
