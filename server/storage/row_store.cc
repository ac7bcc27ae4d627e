#include "server/storage/row_store.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "kernels/cpu/codecs.h"
#include "kvstore/base/status.h"
#include "kvstore/wire/limits.h"
#include "server/storage/sum_of_squares.h"

namespace kvtrain {
namespace {

// For each row that max_rows allows, this many ids that await min_count are tracked, since a count
// is much smaller than a row.
constexpr uint64_t kCandidatesPerRow = 4;
constexpr uint32_t kAbsent = RowIndex::kAbsent;

RowLimits LimitsOf(const KeyLayout& layout, uint32_t partition, uint64_t factor) {
  const proto::KeySpec& spec = layout.spec();
  RowLimits limits;
  if (spec.ttl_steps() != 0) limits.max_idle_steps = spec.ttl_steps();
  if (spec.max_rows() != 0) {
    limits.max_rows = factor * std::min<uint64_t>(layout.MaxRowsIn(partition), RowSlab::kMaxRows);
  }
  return limits;
}

}  // namespace

RowStore::RowStore(const KeyLayout& layout, uint32_t partition, MemoryBudget& budget, Arena* arena)
    : layout_(layout),
      partition_(partition),
      width_(layout.row_width()),
      value_bytes_(layout.WorkingBytes(width_)),
      min_count_(layout.spec().min_count()),
      budget_(budget),
      arena_(arena),
      limits_(LimitsOf(layout, partition, 1)),
      rows_(value_bytes_, limits_),
      candidates_(sizeof(uint32_t), LimitsOf(layout, partition, kCandidatesPerRow)) {}

absl::Status RowStore::CheckValues(Encoding encoding, const Bytes& frame) const {
  return CheckFrame(frame, EncodedBytes(encoding, width_));
}

absl::Status RowStore::CheckIds(const Bytes& ids) const {
  if (ids.size() / sizeof(uint64_t) > kMaxFrameBytes / value_bytes_) {
    return Invalid("the rows would take more than ", kMaxFrameBytes, " bytes");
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
    if (!layout_.is_table()) KVTRAIN_TRY(layout_.CheckRow(id));
    if (layout_.PartitionOfRow(id) != partition_) {
      return Invalid("row ", id, " does not belong to partition ", partition_);
    }
  }
  return absl::OkStatus();
}

absl::Status RowStore::Load(const Bytes& frame, Scratch& scratch) {
  KVTRAIN_TRY(CheckValues(layout_.working().encoding, frame));
  rows_.Clear(value_bytes_);
  clock_ = {};
  KVTRAIN_TRY(Apply({.terms = {{layout_.working(), frame}}}, scratch));
  changes_.Reset(changes_.version());
  return absl::OkStatus();
}

absl::Status RowStore::Apply(const Round& round, Scratch& scratch) {
  const cpu::RowFormat format{width_, layout_.doubles(), /*sparse=*/true};
  const size_t state =
      round.optimizer ? cpu::StateValues(*round.optimizer, format) : clock_.state_values();
  const size_t row_bytes = value_bytes_ + layout_.WorkingBytes(state);
  Sum(round, scratch);
  KVTRAIN_TRY(LookUp(scratch, row_bytes));

  ++step_;
  if (round.optimizer && clock_.Advance(*round.optimizer, format))
    rows_.Reshape(value_bytes_, row_bytes);
  GatherRows(scratch);
  if (round.optimizer) {
    cpu::Update(*round.optimizer, clock_.step(), format, scratch.sum.data(), scratch.rows);
  } else {
    for (size_t i = 0; i < scratch.rows.size(); ++i) {
      std::copy_n(&scratch.sum[i * value_bytes_], value_bytes_, scratch.rows[i]);
    }
  }
  rows_.Trim(step_);
  candidates_.Trim(step_);
  if (!layout_.is_table()) changes_.Record(scratch.merger.distinct(), rows_.size());
  return absl::OkStatus();
}

double RowStore::SquaredNorm(const Round& round, Scratch& scratch) const {
  Sum(round, scratch);
  return SumOfSquares(scratch.sum.data(), scratch.merger.distinct().size() * width_,
                      layout_.doubles());
}

size_t RowStore::RowsIn(const Round::Term& term) const {
  return term.frame.size() / (sizeof(uint64_t) + EncodedBytes(term.codec.encoding, width_));
}

void RowStore::Sum(const Round& round, Scratch& scratch) const {
  size_t total = 0;
  for (const Round::Term& term : round.terms) total += RowsIn(term);
  scratch.merger.Reset(total);
  if (scratch.sum.size() < total * value_bytes_) scratch.sum.resize(total * value_bytes_);

  for (const Round::Term& term : round.terms) AddTerm(term, round.optimizer.has_value(), scratch);
}

void RowStore::AddTerm(const Round::Term& term, bool marked_as_zero, Scratch& scratch) const {
  const size_t count = RowsIn(term);
  const size_t row_bytes = EncodedBytes(term.codec.encoding, width_);
  const std::byte* rows = term.frame.data() + count * sizeof(uint64_t);
  const std::vector<uint64_t>& ids = scratch.merger.distinct();
  const DecodeOptions first{false, term.scale, marked_as_zero};
  const DecodeOptions again{true, term.scale, marked_as_zero};

  // The rows of new ids lie end to end here and in the sum, and are decoded together: a call takes
  // longer than a short row does.
  size_t run = 0;
  const auto end_run = [&](size_t end) {
    if (run == 0) return;
    cpu::Decode(term.codec, rows + (end - run) * row_bytes, run * width_, first,
                &scratch.sum[(ids.size() - run) * value_bytes_]);
    run = 0;
  };
  for (size_t i = 0; i < count; ++i) {
    const size_t seen = ids.size();
    const size_t number = scratch.merger.Add(LoadAt<uint64_t>(term.frame.data(), i));
    if (number < seen) {
      end_run(i);
      cpu::Decode(term.codec, rows + i * row_bytes, width_, again,
                  &scratch.sum[number * value_bytes_]);
    } else {
      ++run;
      // Each ternary row has a scale of its own, so it ends a run.
      if (term.codec.encoding == Encoding::kTernaryRow) end_run(i + 1);
    }
  }
  end_run(count);
}

absl::Status RowStore::LookUp(Scratch& scratch, size_t row_bytes) {
  const std::vector<uint64_t>& ids = scratch.merger.distinct();
  size_t new_rows = 0;
  size_t new_candidates = 0;
  scratch.slots.clear();
  rows_.FindEach(
      ids.size(), [&](size_t i) { return ids[i]; },
      [&](uint32_t slot) {
        scratch.slots.push_back(slot);
        if (slot != kAbsent) rows_.Prefetch(slot, row_bytes);
      });
  for (size_t i = 0; i < ids.size(); ++i) {
    if (scratch.slots[i] != kAbsent) continue;
    const uint32_t count = CountOf(ids[i]);
    new_rows += count + 1 >= min_count_ ? 1 : 0;
    new_candidates += count == 0 && min_count_ > 1 ? 1 : 0;
  }
  return Reserve(new_rows, row_bytes, new_candidates);
}

absl::Status RowStore::Reserve(size_t new_rows, size_t row_bytes, size_t new_candidates) {
  if (std::max(rows_.size() + new_rows, candidates_.size() + new_candidates) > RowSlab::kMaxRows) {
    return absl::ResourceExhaustedError(
        absl::StrCat("a partition holds at most ", RowSlab::kMaxRows, " rows of a key"));
  }
  return budget_.Reserve(reserved_, rows_.BytesWith(new_rows, row_bytes) +
                                        candidates_.BytesWith(new_candidates, sizeof(uint32_t)));
}

void RowStore::GatherRows(Scratch& scratch) {
  const std::vector<uint64_t>& ids = scratch.merger.distinct();
  scratch.order.resize(ids.size());
  std::iota(scratch.order.begin(), scratch.order.end(), 0);
  // Among the rows of one step the lowest id is evicted first, whichever worker pushed it.
  if (limits_.any()) {
    std::sort(scratch.order.begin(), scratch.order.end(),
              [&](uint32_t a, uint32_t b) { return ids[a] < ids[b]; });
  }
  for (const uint32_t i : scratch.order) {
    uint32_t& slot = scratch.slots[i];
    if (slot == kAbsent) slot = Admit(ids[i]);
    if (slot != kAbsent) rows_.Touch(slot, ids[i], step_);
  }

  scratch.rows.clear();
  for (size_t i = 0; i < ids.size(); ++i) {
    if (scratch.slots[i] == kAbsent) continue;
    if (const size_t place = scratch.rows.size(); place < i) {
      std::copy_n(&scratch.sum[i * value_bytes_], value_bytes_, &scratch.sum[place * value_bytes_]);
    }
    scratch.rows.push_back(rows_.At(scratch.slots[i]));
  }
}

uint32_t RowStore::CountOf(uint64_t id) {
  const uint32_t slot = min_count_ > 1 ? candidates_.Find(id) : kAbsent;
  return slot == kAbsent ? 0 : LoadAt<uint32_t>(candidates_.At(slot));
}

uint32_t RowStore::Admit(uint64_t id) {
  const uint32_t before = CountOf(id);
  if (before + 1 < min_count_) {
    const uint32_t slot = before == 0 ? candidates_.Add(id) : candidates_.Find(id);
    StoreAt(candidates_.At(slot), 0, before + 1);
    candidates_.Touch(slot, id, step_);
    return kAbsent;
  }
  return AddRow(id);
}

uint32_t RowStore::AddRow(uint64_t id) {
  if (CountOf(id) > 0) candidates_.Remove(id);
  const uint32_t slot = rows_.Add(id);
  layout_.FirstRow(id, rows_.At(slot));
  return slot;
}

Bytes RowStore::Read(const PullSpec& pull, const Bytes& ids, uint64_t view_version,
                     proto::Reply& reply) {
  reply.set_encoding(static_cast<proto::Encoding>(pull.encoding));
  switch (pull.subject) {
    case proto::Pull::ALL_ROWS:
      return ReadAll(pull.encoding, 0, width_);
    case proto::Pull::ROW_COUNT:
      reply.set_row_count(rows_.size());
      return {};
    case proto::Pull::CHANGED_IDS:
      return ReadChangedIds(view_version, reply);
    case proto::Pull::OPTIMIZER_STATE:
      clock_.ToHeader(1, *reply.mutable_state());
      return ReadAll(layout_.working().encoding, width_, clock_.state_values());
    default:
      return ReadRows(pull, ids);
  }
}

Bytes RowStore::ReadRows(const PullSpec& pull, const Bytes& ids) {
  const size_t count = ids.size() / sizeof(uint64_t);
  const size_t row_bytes = EncodedBytes(pull.encoding, width_);
  Buffer frame;
  std::byte* out = frame.Prepare(count * row_bytes, arena_);
  // Stays all zeros unless first values are asked for.
  std::vector<std::byte> absent;

  const auto id_at = [&](size_t i) { return LoadAt<uint64_t>(ids.data(), i); };
  std::vector<uint32_t> slots;
  slots.reserve(count);
  rows_.FindEach(count, id_at, [&](uint32_t slot) { slots.push_back(slot); });
  for (size_t i = 0; i < count; ++i, out += row_bytes) {
    if (const size_t later = i + RowSlab::kLookAhead; later < count && slots[later] != kAbsent) {
      rows_.Prefetch(slots[later], value_bytes_);
    }
    if (slots[i] == kAbsent) {
      absent.resize(value_bytes_);
      if (pull.subject == proto::Pull::VALUES && min_count_ <= 1) {
        layout_.FirstRow(id_at(i), absent.data());
      }
    }
    const std::byte* row = slots[i] == kAbsent ? absent.data() : rows_.At(slots[i]);
    if (pull.encoding == layout_.working().encoding) {
      std::memcpy(out, row, row_bytes);
    } else {
      cpu::Encode({pull.encoding}, row, width_, nullptr, out);
    }
  }
  return frame.Slice(0, count * row_bytes);
}

Bytes RowStore::ReadAll(Encoding encoding, size_t first, size_t count) {
  const size_t row_bytes = EncodedBytes(encoding, count);
  const size_t bytes = rows_.size() * (sizeof(uint64_t) + row_bytes);
  Buffer frame;
  std::byte* ids = frame.Prepare(bytes, arena_);
  std::byte* rows = ids + rows_.size() * sizeof(uint64_t);
  size_t i = 0;
  rows_.ForEach([&](uint64_t id, const std::byte* row) {
    StoreAt(ids, i, id);
    cpu::Encode({encoding}, row + layout_.WorkingBytes(first), count, nullptr,
                rows + i++ * row_bytes);
  });
  return frame.Slice(0, bytes);
}

Bytes RowStore::ReadChangedIds(uint64_t view_version, proto::Reply& reply) {
  reply.set_view_version(changes_.version());
  // A worker that has not asked before has the first values, which are version 1.
  const std::optional<std::vector<uint64_t>> ids =
      changes_.Since(std::max<uint64_t>(view_version, 1));
  if (!ids) return ReadAll(layout_.working().encoding, 0, 0);
  return CopyOf(ids->data(), ids->size() * sizeof(uint64_t));
}

}  // namespace kvtrain
