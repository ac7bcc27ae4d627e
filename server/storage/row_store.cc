#include "server/storage/row_store.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "kernels/cpu/codecs.h"
#include "kernels/cpu/rows.h"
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
  AdmitRows(scratch);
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
  const DecodeOptions first{false, term.scale, marked_as_zero};
  const DecodeOptions again{true, term.scale, marked_as_zero};

  // The index's cache misses overlap the merging, which has none of its own.
  size_t seen = scratch.merger.distinct().size();
  scratch.numbers.resize(count);
  const std::span<uint32_t> numbers = scratch.numbers;
  const std::byte* const ids = term.frame.data();
  scratch.merger.AddEach(ids, count, [&](size_t i, uint32_t number) {
    numbers[i] = number;
    rows_.PrefetchFind(LoadAt<uint64_t>(ids, i));
  });

  // The rows of new ids lie end to end here and in the sum, and are decoded together: a call takes
  // longer than a short row does. Each ternary row has a scale of its own, and so a call.
  const size_t longest_run = term.codec.encoding == Encoding::kTernaryRow ? 1 : count;
  for (size_t i = 0, run = 0; i < count; i += run) {
    const bool is_new = numbers[i] == seen;
    run = 1;
    while (is_new && run < longest_run && i + run < count && numbers[i + run] == seen + run) ++run;
    cpu::Decode(term.codec, rows + i * row_bytes, run * width_, is_new ? first : again,
                &scratch.sum[numbers[i] * value_bytes_]);
    seen += is_new ? run : 0;
  }
}

absl::Status RowStore::LookUp(Scratch& scratch, size_t row_bytes) {
  const std::span<const uint64_t> ids = scratch.merger.distinct();
  size_t new_rows = 0;
  size_t new_candidates = 0;
  scratch.slots.resize(ids.size());
  const std::span<uint32_t> slots = scratch.slots;
  for (size_t i = 0; i < ids.size(); ++i) {
    if (i + cpu::kRowsAhead < ids.size()) rows_.PrefetchFind(ids[i + cpu::kRowsAhead]);
    slots[i] = rows_.Find(ids[i]);
    if (slots[i] != kAbsent) continue;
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

void RowStore::AdmitRows(Scratch& scratch) {
  const std::span<const uint64_t> ids = scratch.merger.distinct();
  const std::span<uint32_t> slots = scratch.slots;
  if (!limits_.any()) {
    for (size_t i = 0; i < ids.size(); ++i) {
      if (slots[i] == kAbsent) slots[i] = Admit(ids[i]);
    }
    return;
  }
  // Among the rows of one step the lowest id is evicted first, whichever worker pushed it.
  scratch.order.resize(ids.size());
  std::iota(scratch.order.begin(), scratch.order.end(), 0);
  std::ranges::sort(scratch.order, {}, [&](uint32_t i) { return ids[i]; });
  for (const uint32_t i : scratch.order) {
    if (slots[i] == kAbsent) slots[i] = Admit(ids[i]);
    if (slots[i] != kAbsent) rows_.Touch(slots[i], ids[i], step_);
  }
}

void RowStore::GatherRows(Scratch& scratch) {
  const std::span<const uint32_t> slots = scratch.slots;
  scratch.rows.resize(slots.size());
  size_t stored = 0;
  for (size_t i = 0; i < slots.size(); ++i) {
    if (slots[i] == kAbsent) continue;
    if (stored < i) {
      std::copy_n(&scratch.sum[i * value_bytes_], value_bytes_,
                  &scratch.sum[stored * value_bytes_]);
    }
    scratch.rows[stored++] = rows_.At(slots[i]);
  }
  scratch.rows.resize(stored);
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
      break;
  }
  const size_t bytes = ids.size() / sizeof(uint64_t) * EncodedBytes(pull.encoding, width_);
  Buffer frame;
  ReadRows(pull, {ids.data(), ids.size()}, frame.Prepare(bytes, arena_));
  return frame.Slice(0, bytes);
}

// An id goes through three stages, kRowsAhead ids apart, so that the cache misses of its entry in
// the index and of its row overlap the work on other ids.
void RowStore::ReadRows(const PullSpec& pull, std::span<const std::byte> ids,
                        std::byte* out) const {
  const size_t count = ids.size() / sizeof(uint64_t);
  const size_t ahead = std::min(count, cpu::kRowsAhead);
  const size_t row_bytes = EncodedBytes(pull.encoding, width_);
  const bool plain = pull.encoding == layout_.working().encoding;
  const auto id_at = [&](size_t i) { return LoadAt<uint64_t>(ids.data(), i); };
  std::array<const std::byte*, 2 * cpu::kRowsAhead> found{};
  std::vector<std::byte> working;

  for (size_t turn = 0; turn < count + 2 * ahead; ++turn) {
    if (turn < count) rows_.PrefetchFind(id_at(turn));
    if (const size_t i = turn - ahead; i < count) {
      const uint32_t slot = rows_.Find(id_at(i));
      const std::byte* const row = slot == kAbsent ? nullptr : rows_.At(slot);
      if (row != nullptr) cpu::PrefetchRow(row, value_bytes_);
      found[i % found.size()] = row;
    }
    if (const size_t i = turn - 2 * ahead; i < count) {
      const std::byte* const row = found[i % found.size()];
      if (row == nullptr) {
        ReadAbsentRow(pull, id_at(i), working, out + i * row_bytes);
      } else if (plain) {
        cpu::CopyRow(row, row_bytes, out + i * row_bytes);
      } else {
        cpu::Encode({pull.encoding}, row, width_, nullptr, out + i * row_bytes);
      }
    }
  }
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
