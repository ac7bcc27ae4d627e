#include "server/storage/gather_store.h"

#include <algorithm>

#include "kernels/portable.h"
#include "kvstore/base/status.h"
#include "kvstore/wire/gather_frames.h"

namespace kvtrain {

absl::Status GatherStore::CheckValues(Encoding /*encoding*/, const Bytes& frame) const {
  if (frame.size() >= sizeof(GatherPieceHeader) &&
      frame.size() - sizeof(GatherPieceHeader) <= MaxGatherPieceBytes(workers_)) {
    return absl::OkStatus();
  }
  return Invalid("a frame of ", frame.size(), " bytes is no piece of an all_gather");
}

absl::Status GatherStore::Load(const Bytes& frame, Scratch& /*scratch*/) {
  latest_ = frame;
  return absl::OkStatus();
}

absl::Status GatherStore::Apply(const Round& round, Scratch& /*scratch*/) {
  size_t size = 0;
  for (const Round::Term& term : round.terms) size += sizeof(GatherEntryHeader) + term.frame.size();
  Buffer reply;
  std::byte* next = reply.Prepare(size, arena_);
  for (const Round::Term& term : round.terms) {
    StoreAt(next, 0, GatherEntryHeader{term.rank, static_cast<uint32_t>(term.frame.size())});
    next = std::copy_n(term.frame.data(), term.frame.size(), next + sizeof(GatherEntryHeader));
  }
  latest_ = reply.Slice(0, size);
  return absl::OkStatus();
}

absl::Status GatherStore::Write(const proto::Write& /*write*/, const Bytes& /*frame*/) {
  return Invalid("it has no values to write");
}

Bytes GatherStore::Read(const PullSpec& /*pull*/, const Bytes& /*ids*/, uint64_t /*view_version*/,
                        proto::Reply& /*reply*/) {
  return latest_;
}

absl::Status GatherStore::BeginRestore(const ShardImage& /*image*/, Restoring /*what*/) {
  return Invalid("an all_gather has no values to restore");
}

}  // namespace kvtrain
