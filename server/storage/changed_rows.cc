#include "server/storage/changed_rows.h"

#include <algorithm>
#include <bit>

#include "kernels/random.h"
#include "kvstore/wire/collection_frames.h"

namespace kvtrain {
namespace {

// At most one row in 32 is sent although it has not changed.
constexpr size_t kFilterBytesPerId = 4;

}  // namespace

size_t ChangedRows::BitOf(size_t table, uint64_t id) const {
  return RandomBits(id, table + 1) & (filter_.size() * 8 - 1);
}

void ChangedRows::Record(const KeyLayout& layout, const Round& round, uint64_t before,
                         uint64_t after) {
  if (!in_use_) return;
  before_ = before;
  after_ = after;
  size_t ids = 1;
  for (const Round::Term& term : round.terms) {
    ForEachTableSlice(layout, term.frame, term.codec.encoding,
                      [&](const TableSlice& slice) { ids += slice.count; });
  }
  filter_.assign(std::bit_ceil(ids * kFilterBytesPerId), 0);
  for (const Round::Term& term : round.terms) {
    ForEachTableSlice(layout, term.frame, term.codec.encoding, [&](const TableSlice& slice) {
      for (size_t i = 0; i < slice.count; ++i) {
        const size_t bit =
            BitOf(slice.table, LoadAt<uint64_t>(term.frame.data() + slice.offset, i));
        filter_[bit / 8] |= 1U << (bit % 8);
      }
    });
  }
}

Bytes ChangedRows::Filter(const KeyLayout& layout, const Bytes& ids,
                          std::vector<uint8_t>& bitmap) const {
  Buffer filtered;
  std::byte* const frame = filtered.Prepare(ids.size());
  std::byte* const kept_ids = std::fill_n(frame, CountsBytes(layout), std::byte{0});
  size_t seen = 0;
  size_t kept = 0;
  ForEachTableSlice(layout, ids, std::nullopt, [&](const TableSlice& slice) {
    const size_t kept_before = kept;
    for (size_t i = 0; i < slice.count; ++i, ++seen) {
      const auto id = LoadAt<uint64_t>(ids.data() + slice.offset, i);
      const size_t bit = BitOf(slice.table, id);
      const unsigned changed = (filter_[bit / 8] >> (bit % 8)) & 1U;
      StoreAt(kept_ids, kept, id);
      kept += changed;
      bitmap[seen / 8] |= changed << (seen % 8);
    }
    StoreCount(layout, frame, slice.table, static_cast<uint32_t>(kept - kept_before));
  });
  return filtered.Slice(0, CountsBytes(layout) + kept * sizeof(uint64_t));
}

Bytes ChangedRows::Read(const KeyLayout& layout, Store& store, PullSpec pull, const Bytes& ids,
                        uint64_t held, uint64_t version, Arena* arena, proto::Reply& reply) {
  in_use_ = true;
  pull.subject = proto::Pull::VALUES;
  reply.set_view_version(version);
  const bool one_round_behind = held == before_ && version == after_;
  if (held != version && !one_round_behind) return store.Read(pull, ids, 0, reply);
  reply.set_difference(true);
  if (held == version || ids.empty()) return {};

  std::vector<uint8_t> bitmap(BitmapBytes((ids.size() - CountsBytes(layout)) / sizeof(uint64_t)));
  const Bytes rows = store.Read(pull, Filter(layout, ids, bitmap), 0, reply);
  if (rows.empty()) return {};
  Buffer frame;
  std::byte* const out = frame.Prepare(bitmap.size() + rows.size(), arena);
  std::copy_n(rows.data(), rows.size(),
              std::ranges::copy(std::as_bytes(std::span(bitmap)), out).out);
  return frame.Slice(0, bitmap.size() + rows.size());
}

}  // namespace kvtrain
