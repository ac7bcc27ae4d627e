#include "server/storage/row_store.h"

#include <algorithm>

#include "kernels/cpu/codecs.h"
#include "kvstore/base/status.h"
#include "kvstore/wire/limits.h"
#include "server/storage/bf16_rows.h"
#include "server/storage/disk/disk_rows.h"
#include "server/storage/memory/memory_rows.h"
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

std::unique_ptr<RowMap> MakeRowMap(size_t row_bytes, RowLimits limits, const MemoryBudget& budget,
                                   const std::shared_ptr<Disk>& disk) {
  if (disk) return std::make_unique<DiskRows>(disk, row_bytes, limits);
  return std::make_unique<MemoryRows>(row_bytes, limits, budget);
}

}  // namespace

RowStore::RowStore(const KeyLayout& layout, uint32_t partition, MemoryBudget& budget, Arena* arena,
                   const std::shared_ptr<Disk>& disk)
    : layout_(layout),
      partition_(partition),
      width_(layout.row_width()),
      value_bytes_(layout.WorkingBytes(width_)),
      min_count_(layout.spec().min_count()),
      budget_(budget),
      arena_(arena),
      rows_(MakeRowMap(layout.RowValueBytes(), LimitsOf(layout, partition, 1), budget, disk)),
      candidates_(MakeRowMap(sizeof(uint32_t), LimitsOf(layout, partition, kCandidatesPerRow),
                             budget, min_count_ > 1 ? disk : nullptr)) {}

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
  rows_->Clear(RowBytes(0));
  clock_ = {};
  KVTRAIN_TRY(Apply({.terms = {{layout_.working(), frame}}}, scratch));
  changes_.Reset(changes_.version());
  return absl::OkStatus();
}

absl::Status RowStore::Apply(const Round& round, Scratch& scratch) {
  const cpu::RowFormat format{width_, layout_.doubles(), /*sparse=*/true};
  const size_t state =
      round.optimizer ? cpu::StateValues(*round.optimizer, format) : clock_.state_values();
  Sum(round, scratch);
  RowMap::Ids ids = scratch.merger.distinct();
  size_t new_rows = LookUp(*rows_, ids, scratch.slots);
  Admission admission;
  if (min_count_ > 1 && new_rows > 0) {
    admission = DecideAdmission(scratch);
    ids = scratch.admitted;
    new_rows = admission.promoted.size();
  }
  KVTRAIN_TRY(
      Reserve(new_rows, RowBytes(state), std::ranges::count(admission.waiting_slots, kAbsent)));

  ++step_;
  if (round.optimizer && clock_.Advance(*round.optimizer, format)) {
    rows_->Reshape(RowBytes(0), RowBytes(state));
  }
  Count(admission);
  ChangeRows(ids, scratch);
  DrawFirstValues(ids, scratch);
  if (!round.optimizer) {
    for (size_t i = 0; i < ids.size(); ++i)
      StoreValues(&scratch.sum[i * value_bytes_], scratch.rows[i]);
  } else if (layout_.has_bf16_rows()) {
    const Random rounding = Random(layout_.spec().seed()).Fork(~layout_.name_hash()).Fork(step_);
    UpdateBf16Rows(*round.optimizer, clock_.step(), format, rounding, ids, scratch);
  } else {
    cpu::Update(*round.optimizer, clock_.step(), format, scratch.sum.data(), scratch.rows);
  }
  Trim();
  if (!layout_.is_table()) changes_.Record(ids, rows_->size());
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
  const RowSlab& slab = rows_->slab();
  scratch.merger.AddEach(ids, count, [&](size_t i, uint32_t number) {
    numbers[i] = number;
    slab.PrefetchFind(LoadAt<uint64_t>(ids, i));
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

absl::Status RowStore::Reserve(size_t new_rows, size_t row_bytes, size_t new_candidates) {
  if (std::max(rows_->size() + new_rows, candidates_->size() + new_candidates) >
      RowSlab::kMaxRows) {
    return absl::ResourceExhaustedError(
        absl::StrCat("a partition holds at most ", RowSlab::kMaxRows, " rows of a key"));
  }
  return budget_.Reserve(reserved_, rows_->BytesWith(new_rows, row_bytes) +
                                        candidates_->BytesWith(new_candidates, sizeof(uint32_t)));
}

size_t RowStore::LookUp(RowMap& map, RowMap::Ids ids, std::vector<uint32_t>& slots) {
  map.Fetch(std::as_bytes(ids));
  map.slab().FindEach(ids, slots);
  return std::ranges::count(slots, kAbsent);
}

RowStore::Admission RowStore::DecideAdmission(Scratch& scratch) {
  const std::span<const uint64_t> ids = scratch.merger.distinct();
  std::vector<uint64_t> absent;
  for (size_t i = 0; i < ids.size(); ++i) {
    if (scratch.slots[i] == kAbsent) absent.push_back(ids[i]);
  }
  std::vector<uint32_t> count_slots;
  LookUp(*candidates_, absent, count_slots);

  Admission admission;
  scratch.admitted.clear();
  auto next_count = count_slots.begin();
  for (size_t i = 0; i < ids.size(); ++i) {
    if (scratch.slots[i] == kAbsent) {
      const uint32_t slot = *next_count++;
      if (slot == kAbsent || LoadAt<uint32_t>(candidates_->slab().At(slot)) + 1 < min_count_) {
        admission.waiting.push_back(ids[i]);
        admission.waiting_slots.push_back(slot);
        continue;
      }
      admission.promoted.push_back(ids[i]);
    }
    const size_t place = scratch.admitted.size();
    scratch.admitted.push_back(ids[i]);
    if (place == i) continue;
    scratch.slots[place] = scratch.slots[i];
    std::copy_n(&scratch.sum[i * value_bytes_], value_bytes_, &scratch.sum[place * value_bytes_]);
  }
  scratch.slots.resize(scratch.admitted.size());
  return admission;
}

void RowStore::Count(Admission& admission) {
  candidates_->Change(admission.waiting, admission.waiting_slots, step_);
  for (const uint32_t slot : admission.waiting_slots) {
    std::byte* const count = candidates_->slab().At(slot);
    StoreAt(count, 0, LoadAt<uint32_t>(count) + 1);
  }
  candidates_->Remove(admission.promoted);
}

void RowStore::ChangeRows(RowMap::Ids ids, Scratch& scratch) {
  scratch.added.clear();
  for (size_t i = 0; i < ids.size(); ++i) {
    if (scratch.slots[i] == kAbsent) scratch.added.push_back(i);
  }
  rows_->Change(ids, scratch.slots, step_);
  RowSlab& slab = rows_->slab();
  scratch.rows.resize(ids.size());
  std::ranges::transform(scratch.slots, scratch.rows.begin(),
                         [&](uint32_t slot) { return slab.At(slot); });
}

void RowStore::DrawFirstValues(RowMap::Ids ids, Scratch& scratch) const {
  if (!layout_.has_bf16_rows()) {
    for (const uint32_t i : scratch.added) layout_.FirstRow(ids[i], scratch.rows[i]);
    return;
  }
  scratch.wide.resize(width_);
  const auto wide = reinterpret_cast<std::byte*>(scratch.wide.data());
  for (const uint32_t i : scratch.added) {
    layout_.FirstRow(ids[i], wide);
    StoreValues(wide, scratch.rows[i]);
  }
}

void RowStore::StoreValues(const std::byte* working, std::byte* row) const {
  if (layout_.has_bf16_rows()) return NarrowToNearest(working, width_, row);
  std::copy_n(working, value_bytes_, row);
}

void RowStore::Trim() {
  rows_->Trim(step_);
  candidates_->Trim(step_);
}

}  // namespace kvtrain
