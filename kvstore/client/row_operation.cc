#include "kvstore/client/row_operation.h"

#include <algorithm>
#include <utility>

#include "kernels/cpu/codecs.h"
#include "kernels/cpu/rows.h"
#include "kvstore/base/status.h"
#include "kvstore/client/row_encodings.h"

namespace kvtrain {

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
  push = key->DescribePush(gradient.has_value(), weight, {RowEncodingsOf(*key).push});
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
                  exact ? whole : RowEncodingsOf(*key).pull, key->follows_job_compression()};
  out_ = out;
  KVTRAIN_TRY(routes_->Assign(key->layout, ids));
  key->routes = routes_;
  PlaceIds(*routes_, 0);
  const size_t width = key->layout.row_width();
  bytes_saved = routes_->distinct_count() *
                (EncodedBytes(whole, width) - EncodedBytes(pull->encoding, width));
  std::erase_if(parts, [](const Part& part) { return part.bytes == 0; });
  return absl::OkStatus();
}

void RowOperation::AddPullOfAll(proto::Pull::Subject subject) {
  pull = PullSpec{subject, WholeEncoding(key->layout.dtype())};
}

absl::StatusOr<const RowRoutes*> RowOperation::RoutesOfPush(std::span<const uint64_t> ids) {
  if (key->routes != nullptr && key->routes->IsOf(ids)) return key->routes.get();
  KVTRAIN_TRY(routes_->Assign(key->layout, ids));
  return routes_.get();
}

void RowOperation::PlaceIds(const RowRoutes& routes, size_t row_bytes) {
  const size_t entry_bytes = sizeof(uint64_t) + row_bytes;
  std::byte* const frames = payload.Prepare(routes.distinct_count() * entry_bytes, key->arena);
  rows_.resize(parts.size());
  size_t offset = 0;
  for (Part& part : parts) {
    const std::span<const uint64_t> ids = routes.IdsOf(part.partition);
    part.offset = offset;
    part.bytes = ids.size() * entry_bytes;
    rows_[part.partition] = std::ranges::copy(std::as_bytes(ids), frames + offset).out;
    offset += part.bytes;
  }
}

void RowOperation::MergeRows(const RowRoutes& routes, const std::byte* working_rows,
                             std::span<std::byte* const> sums) {
  const size_t width = key->layout.row_width();
  const size_t row_bytes = key->layout.WorkingBytes(width);
  const std::span<const RowRoutes::Place> places = routes.places();
  rows_seen_.assign(sums.size(), 0);
  const std::span<uint32_t> seen = rows_seen_;
  const auto sum_of = [&](size_t i) {
    return sums[places[i].partition] + places[i].index * row_bytes;
  };
  for (size_t i = 0; i < places.size(); ++i, working_rows += row_bytes) {
    if (i + cpu::kRowsAhead < places.size())
      cpu::PrefetchRow(sum_of(i + cpu::kRowsAhead), row_bytes);
    if (places[i].index < seen[places[i].partition]) {
      cpu::Decode(key->layout.working(), working_rows, width, {.add = true}, sum_of(i));
    } else {
      ++seen[places[i].partition];
      cpu::CopyRow(working_rows, row_bytes, sum_of(i));
    }
  }
}

absl::Status RowOperation::PlaceRows(std::span<const uint64_t> ids, const std::byte* working_rows) {
  KVTRAIN_ASSIGN(const RowRoutes* const routes, RoutesOfPush(ids));
  PlaceIds(*routes, key->layout.WorkingBytes(key->layout.row_width()));
  MergeRows(*routes, working_rows, rows_);
  return absl::OkStatus();
}

absl::StatusOr<uint64_t> RowOperation::PlaceCompressedRows(std::span<const uint64_t> ids,
                                                           const std::byte* rows, Random rounding) {
  const size_t width = key->layout.row_width();
  const size_t row_bytes = EncodedBytes(push->codec.encoding, width);
  KVTRAIN_ASSIGN(const RowRoutes* const routes, RoutesOfPush(ids));
  PlaceIds(*routes, row_bytes);

  merged_rows_.resize(routes->distinct_count() * width);
  merged_starts_.clear();
  float* sum = merged_rows_.data();
  for (const Part& part : parts) {
    merged_starts_.push_back(reinterpret_cast<std::byte*>(sum));
    sum += routes->IdsOf(part.partition).size() * width;
  }
  MergeRows(*routes, rows, merged_starts_);

  uint64_t marked = 0;
  sum = merged_rows_.data();
  for (const Part& part : parts) {
    std::byte* encoded = rows_[part.partition];
    for (const uint64_t id : routes->IdsOf(part.partition)) {
      const Codec codec{.encoding = push->codec.encoding, .seed = rounding.Fork(id).Bits()};
      marked += cpu::Encode(codec, sum, width, nullptr, encoded).marked_blocks;
      sum += width;
      encoded += row_bytes;
    }
  }
  bytes_saved = routes->distinct_count() * (width * sizeof(float) - row_bytes);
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
               : frame.size() != routes_->IdsOf(part.partition).size() * row_bytes) {
    return absl::DataLossError(key->layout.Label() + ": a server's reply does not fit the rows");
  }
  replies_[part.partition] = frame;
  if (all_rows || open_parts > 1 || !status.ok()) return absl::OkStatus();

  WriteOutput();
  std::fill(replies_.begin(), replies_.end(), Bytes());
  return absl::OkStatus();
}

void RowOperation::WriteOutput() {
  const size_t width = key->layout.row_width();
  const size_t row_bytes = EncodedBytes(pull->encoding, width);
  const std::span<const RowRoutes::Place> places = routes_->places();
  const std::span<const Bytes> replies = replies_;
  const auto row = [&](size_t i) {
    return replies[places[i].partition].data() + places[i].index * row_bytes;
  };
  const bool plain = pull->encoding == WholeEncoding(out_.dtype) && out_.stride == 1;
  auto* const out = static_cast<std::byte*>(out_.data);
  for (size_t i = 0; i < places.size(); ++i) {
    if (i + cpu::kRowsAhead < places.size()) cpu::PrefetchRow(row(i + cpu::kRowsAhead), row_bytes);
    if (plain) {
      cpu::CopyRow(row(i), row_bytes, out + i * row_bytes);
    } else {
      access_.Write(pull->encoding, row(i), width, out_, i * width);
    }
  }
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
