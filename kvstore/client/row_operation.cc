#include "kvstore/client/row_operation.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "kernels/cpu/codecs.h"
#include "kvstore/base/status.h"
#include "kvstore/wire/limits.h"

namespace kvtrain {
namespace {

// How many ids or rows ahead to prefetch.
constexpr size_t kLookAhead = 16;

struct RowEncodings {
  Encoding push;
  Encoding pull;
};

RowEncodings EncodingsOf(const Key& key) {
  using Type = Compression::Type;
  const Type type = key.layout.is_table() ? key.compression().type : Type::kNone;
  if (type == Type::kTwoBitAuto) return {Encoding::kTernaryRow, Encoding::kBFloat16};
  if (type == Type::kBFloat16) return {Encoding::kBFloat16, Encoding::kBFloat16};
  if (type == Type::kFloat16) return {Encoding::kFloat16, Encoding::kFloat16};
  return {key.layout.working().encoding, WholeEncoding(key.layout.dtype())};
}

}  // namespace

void RowOperation::Start(proto::Request::Action new_action, Key& new_key) {
  Reset(new_action, &new_key);
  AddPartForEachPartition(key->layout.partitions());
  replies_.assign(key->layout.partitions(), {});
  row_count_ = 0;
}

absl::Status RowOperation::AddFirstValues(ConstTensor matrix) {
  // A row that is not stored reads as zeros, so rows of zeros need no memory.
  const size_t row_bytes = key->layout.WorkingBytes(key->layout.row_width());
  const auto* row = static_cast<const std::byte*>(access_.Read(matrix));
  std::vector<uint64_t> ids;
  std::vector<std::byte> rows;
  for (uint64_t id = 0; id < key->layout.spec().shape(0); ++id, row += row_bytes) {
    if (std::all_of(row, row + row_bytes, [](std::byte b) { return b == std::byte{0}; })) continue;
    ids.push_back(id);
    rows.insert(rows.end(), row, row + row_bytes);
  }
  return PlaceRows(ids, rows.data());
}

absl::StatusOr<uint64_t> RowOperation::AddPush(const std::optional<RowSparse>& gradient,
                                               std::optional<double> weight, Random rounding) {
  push = key->DescribePush(gradient.has_value(), weight, {EncodingsOf(*key).push});
  KVTRAIN_TRY(CheckPush(key->layout, *push));
  if (!gradient) return 0;
  const auto* rows = static_cast<const std::byte*>(access_.Read(gradient->rows));
  if (push->codec.encoding != key->layout.working().encoding) {
    return PlaceCompressedRows(gradient->ids, rows, rounding.Fork(key->layout.name_hash()));
  }
  KVTRAIN_TRY(PlaceRows(gradient->ids, rows));
  return 0;
}

absl::Status RowOperation::AddPull(std::span<const uint64_t> ids, Tensor out, bool create,
                                   bool exact) {
  const Encoding whole = WholeEncoding(key->layout.dtype());
  pull = PullSpec{create ? proto::Pull::VALUES : proto::Pull::STORED_VALUES,
                  exact ? whole : EncodingsOf(*key).pull, key->follows_job_compression()};
  out_ = out;
  KVTRAIN_TRY(PlaceIds(ids, 0).status());
  const size_t width = key->layout.row_width();
  bytes_saved = places_.size() * (EncodedBytes(whole, width) - EncodedBytes(pull->encoding, width));
  std::erase_if(parts, [](const Part& part) { return part.bytes == 0; });
  return absl::OkStatus();
}

void RowOperation::AddPullOfAll(proto::Pull::Subject subject) {
  pull = PullSpec{subject, WholeEncoding(key->layout.dtype())};
}

absl::StatusOr<std::byte*> RowOperation::PlaceIds(std::span<const uint64_t> ids, size_t row_bytes) {
  const KeyLayout& layout = key->layout;
  if (ids.size() > IdMerger::kMaxIds) {
    return Invalid(layout.Label(), ": a call takes at most ", IdMerger::kMaxIds, " ids");
  }
  merger_.Reset(ids.size());
  numbers_.resize(ids.size());
  for (size_t i = 0; i < ids.size(); ++i) {
    if (i + kLookAhead < ids.size()) merger_.Prefetch(ids[i + kLookAhead]);
    numbers_[i] = merger_.Add(ids[i]);
  }

  id_counts_.assign(layout.partitions(), 0);
  places_.resize(merger_.distinct().size());
  for (size_t i = 0; i < places_.size(); ++i) {
    const uint64_t id = merger_.distinct()[i];
    if (!layout.is_table()) KVTRAIN_TRY(layout.CheckRow(id));
    const uint32_t partition = layout.PartitionOfRow(id);
    places_[i] = {partition, static_cast<uint32_t>(id_counts_[partition]++)};
  }

  const size_t max_rows =
      kMaxFrameBytes / (sizeof(uint64_t) + layout.WorkingBytes(layout.row_width()));
  size_t offset = 0;
  for (Part& part : parts) {
    if (id_counts_[part.partition] > max_rows) {
      return Invalid(layout.Label(), ": one call may move at most ", max_rows,
                     " rows of one partition, not ", id_counts_[part.partition]);
    }
    part.offset = offset;
    part.bytes = id_counts_[part.partition] * (sizeof(uint64_t) + row_bytes);
    offset += part.bytes;
  }

  std::byte* frames = payload.Prepare(offset, key->arena);
  for (size_t i = 0; i < places_.size(); ++i) {
    StoreAt(frames + parts[places_[i].partition].offset, places_[i].index, merger_.distinct()[i]);
  }
  return frames;
}

template <typename Target>
void RowOperation::MergeRows(const std::byte* working_rows, Target target) const {
  const size_t width = key->layout.row_width();
  const size_t row_bytes = key->layout.WorkingBytes(width);
  uint32_t seen = 0;
  for (size_t i = 0; i < numbers_.size(); ++i) {
    if (i + kLookAhead < numbers_.size()) __builtin_prefetch(target(numbers_[i + kLookAhead]), 1);
    const std::byte* row = working_rows + i * row_bytes;
    if (numbers_[i] < seen) {
      cpu::Decode(key->layout.working(), row, width, {.add = true}, target(numbers_[i]));
    } else {
      std::memcpy(target(seen++), row, row_bytes);
    }
  }
}

std::byte* RowOperation::RowInFrame(std::byte* frames, uint32_t number, size_t row_bytes) const {
  const auto [partition, index] = places_[number];
  return frames + parts[partition].offset + id_counts_[partition] * sizeof(uint64_t) +
         index * row_bytes;
}

absl::Status RowOperation::PlaceRows(std::span<const uint64_t> ids, const std::byte* working_rows) {
  const size_t row_bytes = key->layout.WorkingBytes(key->layout.row_width());
  KVTRAIN_ASSIGN(std::byte* const frames, PlaceIds(ids, row_bytes));
  MergeRows(working_rows, [&](uint32_t number) { return RowInFrame(frames, number, row_bytes); });
  return absl::OkStatus();
}

absl::StatusOr<uint64_t> RowOperation::PlaceCompressedRows(std::span<const uint64_t> ids,
                                                           const std::byte* rows, Random rounding) {
  const size_t width = key->layout.row_width();
  const size_t row_bytes = EncodedBytes(push->codec.encoding, width);
  KVTRAIN_ASSIGN(std::byte* const frames, PlaceIds(ids, row_bytes));
  merged_rows_.resize(places_.size() * width);
  MergeRows(rows, [&](uint32_t number) { return &merged_rows_[number * width]; });

  uint64_t marked = 0;
  for (uint32_t number = 0; number < places_.size(); ++number) {
    const Codec codec{.encoding = push->codec.encoding,
                      .seed = rounding.Fork(merger_.distinct()[number]).Bits()};
    marked += cpu::Encode(codec, &merged_rows_[number * width], width, nullptr,
                          RowInFrame(frames, number, row_bytes))
                  .marked_blocks;
  }
  bytes_saved = places_.size() * (width * sizeof(float) - row_bytes);
  return marked;
}

absl::Status RowOperation::Absorb(const Part& part, const proto::Reply& reply, const Bytes& frame) {
  KVTRAIN_TRY(FollowCodec(reply));
  row_count_ += reply.row_count();
  if (pull->subject == proto::Pull::ROW_COUNT) return absl::OkStatus();

  const size_t width = key->layout.row_width();
  const size_t row_bytes = EncodedBytes(pull->encoding, width);
  const bool all_rows = pull->subject == proto::Pull::ALL_ROWS;
  if (all_rows ? frame.size() % (sizeof(uint64_t) + row_bytes) != 0
               : frame.size() != id_counts_[part.partition] * row_bytes) {
    return absl::DataLossError(key->layout.Label() + ": a server's reply does not fit the rows");
  }
  replies_[part.partition] = frame;
  if (all_rows || open_parts > 1 || !status.ok()) return absl::OkStatus();

  const auto row = [&](size_t i) {
    const auto [partition, index] = places_[numbers_[i]];
    return replies_[partition].data() + index * row_bytes;
  };
  const bool plain = pull->encoding == WholeEncoding(out_.dtype) && out_.stride == 1;
  for (size_t i = 0; i < numbers_.size(); ++i) {
    if (i + kLookAhead < numbers_.size()) __builtin_prefetch(row(i + kLookAhead) + row_bytes - 1);
    if (plain) {
      std::memcpy(static_cast<std::byte*>(out_.data) + i * row_bytes, row(i), row_bytes);
    } else {
      access_.Write(pull->encoding, row(i), width, out_, i * width);
    }
  }
  std::fill(replies_.begin(), replies_.end(), Bytes());
  return absl::OkStatus();
}

TableContents RowOperation::TakeContents() {
  const size_t width = key->layout.row_width();
  const size_t row_bytes = EncodedBytes(pull->encoding, width);
  std::vector<std::pair<uint64_t, const std::byte*>> found;
  for (const Bytes& frame : replies_) {
    const size_t count = frame.size() / (sizeof(uint64_t) + row_bytes);
    for (size_t i = 0; i < count; ++i) {
      found.emplace_back(LoadAt<uint64_t>(frame.data(), i),
                         frame.data() + count * sizeof(uint64_t) + i * row_bytes);
    }
  }
  std::sort(found.begin(), found.end());

  TableContents contents;
  contents.rows.resize(found.size() * width);
  for (const auto& [id, row] : found) {
    cpu::Decode({pull->encoding}, row, width, {}, &contents.rows[contents.ids.size() * width]);
    contents.ids.push_back(id);
  }
  std::fill(replies_.begin(), replies_.end(), Bytes());
  return contents;
}

}  // namespace kvtrain
