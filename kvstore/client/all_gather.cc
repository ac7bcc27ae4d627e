// KVStore::all_gather and last_gather.
#include <utility>

#include "kvstore/client/gather_operation.h"
#include "kvstore/client/session.h"
#include "kvstore/wire/gather_frames.h"

namespace kvtrain {
namespace {

// The declaration is not waited for, since it travels ahead of the tag's first round.
absl::StatusOr<Key*> DeclareTag(Session& session, std::string_view tag) {
  const std::unique_lock lock = session.Lock();
  KVTRAIN_TRY(session.CheckOpen());
  const std::string name = KeyLayout::NameOfTag(tag);
  if (absl::StatusOr<Key*> key = session.catalog.FindKey(name);
      key.ok() && (*key)->layout.is_gather()) {
    return key;
  }
  KVTRAIN_ASSIGN(const std::shared_ptr<Operation> claim, session.catalog.ClaimTag(tag));
  claim->detached = true;
  KVTRAIN_TRY(session.Report(session.encodes.Submit(claim)));
  return claim->key;
}

absl::Status RunGatherOperation(Session& session, const std::shared_ptr<Operation>& operation) {
  return session.Run([&](Catalog& /*catalog*/) -> Catalog::Prepared { return operation; }).status();
}

}  // namespace

absl::StatusOr<KVStore::Gathered> KVStore::all_gather(std::string_view tag,
                                                      std::string_view bytes) {
  KVTRAIN_ASSIGN(Key* const key, DeclareTag(*session_, tag));
  const size_t workers = session_->assignment.workers();
  Gather gather(workers, bytes, MaxGatherPieceBytes(workers));
  // A wait may also report an earlier push's refusal, which must not leave the others waiting.
  absl::Status earlier_error;
  while (!gather.done()) {
    const std::shared_ptr<GatherOperation> round = gather.NextRound(*key);
    const absl::Status status = RunGatherOperation(*session_, round);
    if (!status.ok() && round->reply_frame().empty()) return status;
    earlier_error.Update(status);
    KVTRAIN_TRY(gather.Take(*round));
  }
  KVTRAIN_TRY(earlier_error);
  return std::move(gather.entries());
}

absl::StatusOr<KVStore::Gathered> KVStore::last_gather(std::string_view tag) {
  KVTRAIN_ASSIGN(Key* const key, DeclareTag(*session_, tag));
  const auto read = std::make_shared<GatherOperation>(*key);
  KVTRAIN_TRY(RunGatherOperation(*session_, read));
  return LastGather(session_->assignment.workers(), *read);
}

}  // namespace kvtrain
