#include "server/stores/row_store.h"

#include <algorithm>
#include <array>

#include "kernels/cpu/codecs.h"
#include "kvstore/base/status.h"
#include "kvstore/wire/limits.h"

namespace kvtrain {
namespace {

// Lookups go in groups of this many, so that their cache misses overlap.
constexpr size_t kLookupGroup = 16;

}  // namespace

RowStore::RowStore(const KeyLayout& layout, uint32_t partition)
    : layout_(layout),
      partition_(partition),
      width_(layout.row_width()),
      value_bytes_(layout.WorkingBytes(width_)),
      rows_(value_bytes_) {}

absl::Status RowStore::CheckValues(Encoding encoding, const Bytes& frame) const {
  return CheckFrame(frame, EncodedBytes(encoding, width_));
}

absl::Status RowStore::CheckIds(const Bytes& ids) const {
  if (ids.size() / sizeof(uint64_t) > kMostFrameBytes / value_bytes_) {
    return Invalid("the rows would take more than ", kMostFrameBytes, " bytes");
  }
  return CheckFrame(ids, 0);
}

absl::Status RowStore::CheckFrame(const Bytes& frame, size_t row_bytes) const {
  const size_t entry_bytes = sizeof(uint64_t) + row_bytes;
  if (frame.size() % entry_bytes != 0) {
    return Invalid("a frame of ", frame.size(), " bytes does not hold entries of ", entry_bytes);
  }
  for (size_t i = 0; i < frame.size() / entry_bytes; ++i) {
    const auto id = LoadAt<uint64_t>(frame.data(), i);
    KVTRAIN_TRY(layout_.CheckRow(id));
    if (layout_.PartitionOfRow(id) != partition_) {
      return Invalid("row ", id, " does not belong to partition ", partition_);
    }
  }
  return absl::OkStatus();
}

absl::Status RowStore::Load(const Bytes& frame, Scratch& scratch) {
  KVTRAIN_TRY(CheckValues(layout_.working().encoding, frame));
  Apply({.terms = {{layout_.working(), frame}}}, scratch);
  return absl::OkStatus();
}

void RowStore::Apply(const Round& round, Scratch& scratch) {
  const cpu::RowFormat format{width_, layout_.doubles(), /*sparse=*/true};
  if (round.optimizer && clock_.Advance(*round.optimizer, format)) {
    rows_.Reshape(value_bytes_, value_bytes_ + layout_.WorkingBytes(clock_.state_values()));
  }
  Sum(round, scratch);
  if (scratch.merger.distinct().empty()) return;
  GatherRows(scratch);
  if (round.optimizer) {
    return cpu::Update(*round.optimizer, clock_.step(), format, scratch.sum.data(), scratch.rows);
  }
  for (size_t i = 0; i < scratch.rows.size(); ++i) {
    std::copy_n(&scratch.sum[i * value_bytes_], value_bytes_, scratch.rows[i]);
  }
}

size_t RowStore::RowsIn(const Round::Term& term) const {
  return term.frame.size() / (sizeof(uint64_t) + EncodedBytes(term.codec.encoding, width_));
}

void RowStore::Sum(const Round& round, Scratch& scratch) const {
  size_t total = 0;
  for (const Round::Term& term : round.terms) total += RowsIn(term);
  scratch.merger.Reset(total);
  if (scratch.sum.size() < total * value_bytes_) scratch.sum.resize(total * value_bytes_);

  for (const Round::Term& term : round.terms) {
    const size_t count = RowsIn(term);
    const size_t row_bytes = EncodedBytes(term.codec.encoding, width_);
    const std::byte* rows = term.frame.data() + count * sizeof(uint64_t);
    for (size_t i = 0; i < count; ++i) {
      const size_t seen = scratch.merger.distinct().size();
      const size_t number = scratch.merger.Add(LoadAt<uint64_t>(term.frame.data(), i));
      cpu::Decode(term.codec, rows + i * row_bytes, width_,
                  {.add = number < seen, .scale = term.scale}, &scratch.sum[number * value_bytes_]);
    }
  }
}

void RowStore::GatherRows(Scratch& scratch) {
  const std::vector<uint64_t>& ids = scratch.merger.distinct();
  scratch.rows.clear();
  for (size_t i = 0; i < ids.size(); ++i) {
    if (i + kLookupGroup < ids.size()) rows_.Prefetch(ids[i + kLookupGroup]);
    const auto [row, added] = rows_.FindOrAdd(ids[i]);
    if (added) layout_.FirstRow(ids[i], row);
    __builtin_prefetch(row);
    scratch.rows.push_back(row);
  }
}

Bytes RowStore::Read(const PullSpec& pull, const Bytes& ids, uint64_t /*view_version*/,
                     proto::Reply& reply) {
  reply.set_encoding(static_cast<proto::Encoding>(pull.encoding));
  if (pull.subject == proto::Pull::ALL_ROWS) return ReadAll(pull.encoding);
  if (pull.subject != proto::Pull::ROW_COUNT) return ReadRows(pull, ids);
  reply.set_row_count(rows_.size());
  return {};
}

Bytes RowStore::ReadRows(const PullSpec& pull, const Bytes& ids) {
  const size_t count = ids.size() / sizeof(uint64_t);
  const size_t row_bytes = EncodedBytes(pull.encoding, width_);
  Buffer frame;
  std::byte* out = frame.Prepare(count * row_bytes);
  // Stays all zeros unless first values are asked for.
  std::vector<std::byte> absent;

  std::array<const std::byte*, kLookupGroup> found{};
  for (size_t first = 0; first < count; first += kLookupGroup) {
    const size_t group = std::min(kLookupGroup, count - first);
    const auto id = [&](size_t i) { return LoadAt<uint64_t>(ids.data(), first + i); };
    for (size_t i = 0; i < group; ++i) rows_.Prefetch(id(i));
    for (size_t i = 0; i < group; ++i) __builtin_prefetch(found[i] = rows_.Find(id(i)));
    for (size_t i = 0; i < group; ++i, out += row_bytes) {
      if (found[i] == nullptr) {
        absent.resize(value_bytes_);
        if (pull.subject == proto::Pull::VALUES) layout_.FirstRow(id(i), absent.data());
        found[i] = absent.data();
      }
      cpu::Encode({pull.encoding}, found[i], width_, nullptr, out);
    }
  }
  return frame.Slice(0, count * row_bytes);
}

Bytes RowStore::ReadAll(Encoding encoding) {
  const size_t row_bytes = EncodedBytes(encoding, width_);
  const size_t bytes = rows_.size() * (sizeof(uint64_t) + row_bytes);
  Buffer frame;
  std::byte* ids = frame.Prepare(bytes);
  std::byte* rows = ids + rows_.size() * sizeof(uint64_t);
  size_t i = 0;
  rows_.ForEach([&](uint64_t id, const std::byte* row) {
    StoreAt(ids, i, id);
    cpu::Encode({encoding}, row, width_, nullptr, rows + i++ * row_bytes);
  });
  return frame.Slice(0, bytes);
}

}  // namespace kvtrain
