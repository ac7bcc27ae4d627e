#include "server/storage/collection_store.h"

#include <algorithm>

#include "kvstore/base/status.h"
#include "kvstore/wire/collection_frames.h"
#include "kvstore/wire/limits.h"

namespace kvtrain {
namespace {

absl::Status MalformedSlices(const Bytes& frame) {
  return Invalid("a frame of ", frame.size(), " bytes does not hold what its counts announce");
}

}  // namespace

absl::Status CollectionStore::CheckValues(Encoding encoding, const Bytes& frame) const {
  absl::Status status;
  const bool whole = ForEachTableSlice(layout_, frame, encoding, [&](const TableSlice& slice) {
    status.Update(
        tables_[slice.table]->CheckValues(encoding, frame.Slice(slice.offset, slice.bytes)));
  });
  return whole ? status : MalformedSlices(frame);
}

absl::Status CollectionStore::CheckIds(const Bytes& ids) const {
  absl::Status status;
  const bool whole = ForEachTableSlice(layout_, ids, std::nullopt, [&](const TableSlice& slice) {
    status.Update(tables_[slice.table]->CheckIds(ids.Slice(slice.offset, slice.bytes)));
  });
  if (!whole) return MalformedSlices(ids);
  if (ReplyBytes(ids, Encoding::kFloat32) <= kMaxFrameBytes) return status;
  return Invalid("the rows would take more than ", kMaxFrameBytes, " bytes");
}

std::vector<Round> CollectionStore::Split(const Round& round) const {
  std::vector<Round> rounds(tables_.size(), {.optimizer = round.optimizer});
  for (Round& each : rounds) each.terms.reserve(round.terms.size());
  for (const Round::Term& term : round.terms) {
    ForEachTableSlice(layout_, term.frame, term.codec.encoding, [&](const TableSlice& slice) {
      rounds[slice.table].terms.push_back(
          {term.codec, term.frame.Slice(slice.offset, slice.bytes), term.scale, term.rank});
    });
  }
  return rounds;
}

absl::Status CollectionStore::Apply(const Round& round, Scratch& scratch) {
  const std::vector<Round> rounds = Split(round);
  absl::Status status;
  for (size_t table = 0; table < tables_.size(); ++table) {
    if (!rounds[table].terms.empty()) status.Update(tables_[table]->Apply(rounds[table], scratch));
  }
  return status;
}

double CollectionStore::SquaredNorm(const Round& round, Scratch& scratch) const {
  const std::vector<Round> rounds = Split(round);
  double sum = 0;
  for (size_t table = 0; table < tables_.size(); ++table) {
    if (!rounds[table].terms.empty()) sum += tables_[table]->SquaredNorm(rounds[table], scratch);
  }
  return sum;
}

size_t CollectionStore::ReplyBytes(const Bytes& ids, Encoding encoding) const {
  size_t bytes = 0;
  ForEachTableSlice(layout_, ids, std::nullopt, [&](const TableSlice& slice) {
    bytes += slice.count * EncodedBytes(encoding, layout_.table_widths()[slice.table]);
  });
  return bytes;
}

Bytes CollectionStore::Read(const PullSpec& pull, const Bytes& ids, uint64_t /*view_version*/,
                            proto::Reply& reply) {
  reply.set_encoding(static_cast<proto::Encoding>(pull.encoding));
  const size_t bytes = ReplyBytes(ids, pull.encoding);
  Buffer frame;
  std::byte* out = frame.Prepare(bytes, arena_);
  ForEachTableSlice(layout_, ids, std::nullopt, [&](const TableSlice& slice) {
    if (slice.count == 0) return;
    tables_[slice.table]->ReadRows(pull, {ids.data() + slice.offset, slice.bytes}, out);
    out += slice.count * EncodedBytes(pull.encoding, layout_.table_widths()[slice.table]);
  });
  return frame.Slice(0, bytes);
}

void CollectionStore::StartFetch(const Bytes& ids, const std::function<void()>& on_done) {
  ForEachTableSlice(layout_, ids, std::nullopt, [&](const TableSlice& slice) {
    tables_[slice.table]->StartFetch(ids.Slice(slice.offset, slice.bytes), on_done);
  });
}

bool CollectionStore::IsFetching() const {
  return std::ranges::any_of(tables_, &Store::IsFetching);
}

absl::Status CollectionStore::Load(const Bytes& /*frame*/, Scratch& /*scratch*/) {
  return Invalid("a collection takes no first values");
}

absl::Status CollectionStore::Write(const proto::Write& /*write*/, const Bytes& /*frame*/) {
  return Invalid("a collection is written through its tables");
}

}  // namespace kvtrain
