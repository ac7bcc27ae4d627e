#include "kvstore/checkpoint/checkpoint_group.h"

#include <utility>

#include "absl/strings/cord.h"
#include "kvstore/base/status.h"
#include "kvstore/format/part_file.h"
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

CheckpointGroup::CheckpointGroup(KVStore& kv, std::string purpose, std::filesystem::path folder)
    : kv_(&kv), purpose_(std::move(purpose)), folder_(std::move(folder)) {}

absl::StatusOr<CheckpointGroup> CheckpointGroup::Form(KVStore& kv, const std::string& purpose,
                                                      const std::string& folder,
                                                      const absl::StatusOr<std::string>& own) {
  // This may bring the refusal of an earlier push, of which the others must hear too.
  absl::Status status = kv.barrier({.admits = false});
  status.Update(own.status());
  std::error_code error;
  std::filesystem::path path = std::filesystem::absolute(folder, error);
  if (error || folder.empty() || folder.find('\0') != std::string::npos) {
    status.Update(Invalid("a ", purpose, " needs a folder, not ", Quoted(folder)));
  }
  if (!path.has_filename()) path = path.parent_path();

  CheckpointGroup group(kv, purpose, path);
  const std::string intent = ChecksumOf(purpose + (path / "").lexically_normal().string());
  KVTRAIN_ASSIGN(group.first_results_,
                 group.Exchange(status.ok() ? absl::StatusOr<std::string>(intent + *own) : status,
                                Needs::kAll));
  for (auto& [rank, result] : group.first_results_) {
    if (!result.starts_with(intent)) {
      return MarkedUsable(Invalid("worker ", kv.rank(), " is in a ", purpose, " with folder ",
                                  path.string(), ", and worker ", rank, " is not"));
    }
    result.erase(0, intent.size());
  }
  return group;
}

absl::StatusOr<CheckpointGroup::Results> CheckpointGroup::Exchange(
    const absl::StatusOr<std::string>& own, Needs needs) {
  KVTRAIN_ASSIGN(const KVStore::Gathered entries,
                 kv_->all_gather(kGroupTag, ToOutcome(own).SerializeAsString()));
  Results results;
  for (uint32_t rank = 0; rank < entries.size(); ++rank) {
    if (!entries[rank]) {
      const bool needed =
          first_results_.contains(rank) && (needs == Needs::kAll || rank == leader());
      if (needed) return MarkedUsable(Lost(rank));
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

absl::Status CheckpointGroup::Lost(uint32_t rank) const {
  return absl::UnavailableError(
      absl::StrCat("the ", purpose_, " was given up, since worker ", rank, " was lost during it"));
}

}  // namespace kvtrain::checkpoint
