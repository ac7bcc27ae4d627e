#include "kvstore/checkpoint/checkpoint_group.h"

#include <utility>

#include "absl/strings/cord.h"
#include "kvstore/base/status.h"
#include "kvstore/blob/blob.h"
#include "kvstore/format/part_file.h"
#include "kvstore/membership/member_core.h"
#include "kvstore/wire/message.h"

namespace kvtrain::checkpoint {
namespace {

constexpr const char* kUsableMark = "kvtrain/usable";

constexpr const char* kGroupTag = "kvtrain/checkpoint";

}  // namespace

absl::Status MarkedUsable(absl::Status status) {
  status.SetPayload(kUsableMark, absl::Cord());
  return status;
}

bool LeftStoreUsable(const absl::Status& status) {
  return status.GetPayload(kUsableMark).has_value();
}

bool IsLossOfWorker(const absl::Status& status) {
  return absl::IsUnavailable(status) && LeftStoreUsable(status);
}

proto::Outcome ToOutcome(const absl::StatusOr<std::string>& result) {
  proto::Outcome outcome;
  if (result.ok()) {
    outcome.set_value(*result);
  } else {
    ToProto(result.status(), *outcome.mutable_error());
  }
  return outcome;
}

absl::StatusOr<std::string> FromOutcome(const proto::Outcome& outcome) {
  if (outcome.has_error()) return FromProto(outcome.error());
  return outcome.value();
}

CheckpointGroup::CheckpointGroup(Participant& self, std::string purpose,
                                 std::filesystem::path folder)
    : self_(&self), purpose_(std::move(purpose)), folder_(std::move(folder)) {}

absl::StatusOr<CheckpointGroup> CheckpointGroup::Form(Participant& self, const std::string& purpose,
                                                      const std::string& folder,
                                                      const absl::StatusOr<std::string>& own) {
  // The barrier may return the error of an earlier push, which the exchange passes to the others.
  absl::Status status = self.Barrier({.admits = false});
  status.Update(own.status());
  const std::filesystem::path path = blob::Absolute(folder);
  if (path.empty() || folder.empty() || folder.find('\0') != std::string::npos) {
    status.Update(Invalid("a ", purpose, " needs a folder, not ", Quoted(folder)));
  }

  CheckpointGroup group(self, purpose, path);
  const std::string call_hash = ChecksumOf(purpose + path.string());
  KVTRAIN_ASSIGN(
      group.first_results_,
      group.Exchange(status.ok() ? absl::StatusOr<std::string>(call_hash + *own) : status,
                     Needs::kAll));
  for (auto& [rank, result] : group.first_results_) {
    if (!result.starts_with(call_hash)) {
      return MarkedUsable(Invalid("worker ", self.assignment().rank, " is in a ", purpose,
                                  " with folder ", path.string(), ", and worker ", rank,
                                  " is not"));
    }
    result.erase(0, call_hash.size());
  }
  return group;
}

bool CheckpointGroup::is_leader() const { return self_->assignment().rank == leader(); }

absl::StatusOr<CheckpointGroup::Results> CheckpointGroup::Exchange(
    const absl::StatusOr<std::string>& own, Needs needs) {
  KVTRAIN_ASSIGN(const KVStore::Gathered entries,
                 self_->AllGather(kGroupTag, ToOutcome(own).SerializeAsString()));
  Results results;
  for (uint32_t rank = 0; rank < entries.size(); ++rank) {
    if (!entries[rank]) {
      const bool needed =
          first_results_.contains(rank) && (needs == Needs::kAll || rank == leader());
      if (needed) return MarkedUsable(WorkerLostError(rank));
      continue;
    }
    proto::Outcome outcome;
    if (!outcome.ParseFromString(*entries[rank])) {
      return absl::InternalError(absl::StrCat("worker ", rank, " sent a malformed outcome"));
    }
    absl::StatusOr<std::string> result = FromOutcome(outcome);
    if (!result.ok()) return MarkedUsable(result.status());
    results[rank] = *std::move(result);
  }
  return results;
}

absl::Status CheckpointGroup::WorkerLostError(uint32_t rank) const {
  return absl::UnavailableError(
      absl::StrCat("the ", purpose_, " was given up, since worker ", rank, " was lost during it"));
}

}  // namespace kvtrain::checkpoint
