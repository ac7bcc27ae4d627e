// How a RowStore answers pulls.
#include <algorithm>
#include <array>
#include <cstring>

#include "kernels/cpu/codecs.h"
#include "kernels/cpu/rows.h"
#include "server/storage/bf16_rows.h"
#include "server/storage/row_store.h"

namespace kvtrain {

Bytes RowStore::Read(const PullSpec& pull, const Bytes& ids, uint64_t view_version,
                     proto::Reply& reply) {
  reply.set_encoding(static_cast<proto::Encoding>(pull.encoding));
  switch (pull.subject) {
    case proto::Pull::ALL_ROWS:
    case proto::Pull::SCAN:
      return ReadMany(pull);
    case proto::Pull::ROW_COUNT:
      reply.set_row_count(rows_->size());
      return {};
    case proto::Pull::PRESENCE:
      return ReadPresence(ids);
    case proto::Pull::CHANGED_IDS:
      return ReadChangedIds(view_version, reply);
    case proto::Pull::OPTIMIZER_STATE:
      clock_.ToHeader(1, *reply.mutable_state());
      return ReadMany(pull);
    default:
      break;
  }
  const size_t bytes = ids.size() / sizeof(uint64_t) * EncodedBytes(pull.encoding, width_);
  Buffer frame;
  ReadRows(pull, {ids.data(), ids.size()}, frame.Prepare(bytes, arena_));
  return frame.Slice(0, bytes);
}

// An id goes through three stages, kRowsAhead ids apart, so that the cache misses of its entry in
// the index and of its row overlap the work on other ids.
void RowStore::ReadRows(const PullSpec& pull, std::span<const std::byte> ids, std::byte* out) {
  rows_->Fetch(ids);
  const RowSlab& slab = rows_->slab();
  const size_t count = ids.size() / sizeof(uint64_t);
  const size_t ahead = std::min(count, cpu::kRowsAhead);
  const size_t row_bytes = EncodedBytes(pull.encoding, width_);
  const size_t stored_bytes = layout_.RowValueBytes();
  const bool plain = pull.encoding == layout_.working().encoding && !layout_.has_bf16_rows();
  const auto id_at = [&](size_t i) { return LoadAt<uint64_t>(ids.data(), i); };
  std::array<const std::byte*, 2 * cpu::kRowsAhead> found{};
  std::vector<std::byte> working;

  for (size_t turn = 0; turn < count + 2 * ahead; ++turn) {
    if (turn < count) slab.PrefetchFind(id_at(turn));
    if (const size_t i = turn - ahead; i < count) {
      const uint32_t slot = slab.Find(id_at(i));
      const std::byte* const row = slot == RowIndex::kAbsent ? nullptr : slab.At(slot);
      if (row != nullptr) cpu::PrefetchRow(row, stored_bytes);
      found[i % found.size()] = row;
    }
    if (const size_t i = turn - 2 * ahead; i < count) {
      const std::byte* const row = found[i % found.size()];
      if (row == nullptr) {
        ReadAbsentRow(pull, id_at(i), working, out + i * row_bytes);
      } else if (plain) {
        cpu::CopyRow(row, row_bytes, out + i * row_bytes);
      } else {
        EncodeValues(pull.encoding, row, working, out + i * row_bytes);
      }
    }
  }
  rows_->Trim(step_);
}

void RowStore::EncodeValues(Encoding encoding, const std::byte* row,
                            std::vector<std::byte>& working, std::byte* out) const {
  if (layout_.has_bf16_rows()) {
    if (encoding == Encoding::kFloat32) return Widen(row, width_, out);
    working.resize(value_bytes_);
    Widen(row, width_, working.data());
    row = working.data();
  }
  cpu::Encode({encoding}, row, width_, nullptr, out);
}

void RowStore::ReadAbsentRow(const PullSpec& pull, uint64_t id, std::vector<std::byte>& working,
                             std::byte* out) const {
  const bool plain = pull.encoding == layout_.working().encoding;
  if (!plain) working.resize(value_bytes_);
  std::byte* const row = plain ? out : working.data();
  if (pull.subject != proto::Pull::STORED_VALUES && min_count_ <= 1) {
    layout_.FirstRow(id, row);
  } else {
    std::fill_n(row, value_bytes_, std::byte{0});
  }
  if (!plain) cpu::Encode({pull.encoding}, row, width_, nullptr, out);
}

Bytes RowStore::ReadMany(const PullSpec& pull) {
  // A longer reply to a scan would hold up training.
  constexpr size_t kMaxScanBytes = 4 << 20;
  const bool scans = pull.subject == proto::Pull::SCAN;
  const bool of_values = scans || pull.subject == proto::Pull::ALL_ROWS;
  const size_t state = pull.subject == proto::Pull::OPTIMIZER_STATE ? clock_.state_values() : 0;
  const size_t row_bytes =
      of_values ? EncodedBytes(pull.encoding, width_) : layout_.WorkingBytes(state);
  const size_t entry_bytes = sizeof(uint64_t) + row_bytes;
  const size_t most =
      scans ? std::min<uint64_t>({rows(), pull.limit, 1 + kMaxScanBytes / entry_bytes}) : rows();
  if (most == 0) return {};

  Buffer frame;
  std::byte* const ids = frame.Prepare(most * entry_bytes, arena_);
  std::byte* const out = ids + most * sizeof(uint64_t);
  size_t count = 0;
  std::vector<std::byte> working;
  const auto add = [&](uint64_t id, const std::byte* row) {
    // Only a disk that has failed gives more.
    if (count == most) return;
    StoreAt(ids, count, id);
    std::byte* const place = out + count++ * row_bytes;
    if (of_values) return EncodeValues(pull.encoding, row, working, place);
    std::copy_n(row + RowBytes(0), row_bytes, place);
  };
  scans ? rows_->Scan(pull.after, most, add) : rows_->ForEach(add);
  std::memmove(ids + count * sizeof(uint64_t), out, count * row_bytes);
  return frame.Slice(0, count * entry_bytes);
}

Bytes RowStore::ReadPresence(const Bytes& ids) {
  rows_->Fetch({ids.data(), ids.size()});
  const size_t count = ids.size() / sizeof(uint64_t);
  Buffer frame;
  std::byte* const out = frame.Prepare(count, arena_);
  for (size_t i = 0; i < count; ++i) {
    const bool stored = rows_->slab().Find(LoadAt<uint64_t>(ids.data(), i)) != RowIndex::kAbsent;
    out[i] = static_cast<std::byte>(stored);
  }
  rows_->Trim(step_);
  return frame.Slice(0, count);
}

Bytes RowStore::ReadChangedIds(uint64_t view_version, proto::Reply& reply) {
  reply.set_view_version(changes_.version());
  // A worker that has not asked before has the first values, which are version 1.
  const std::optional<std::vector<uint64_t>> ids =
      changes_.Since(std::max<uint64_t>(view_version, 1));
  if (!ids) return ReadMany({proto::Pull::CHANGED_IDS});
  return CopyOf(ids->data(), ids->size() * sizeof(uint64_t));
}

}  // namespace kvtrain
