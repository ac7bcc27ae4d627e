#include "kvstore/checkpoint/checkpoint_group.h"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/strings/cord.h"
#include "kvstore/base/status.h"
#include "kvstore/format/part_file.h"

namespace kvtrain::checkpoint {
namespace {

constexpr const char* kUsableMark = "kvtrain/usable";

// A worker's row on the board is its text's length, and then two bytes in each float.
constexpr size_t kBoardWidth = 512;
constexpr size_t kMaxBoardBytes = 2 * (kBoardWidth - 1);

std::vector<float> BoardRow(std::string text) {
  std::vector<float> row(kBoardWidth);
  row[0] = static_cast<float>(std::min(text.size(), kMaxBoardBytes));
  text.resize(kMaxBoardBytes);
  for (size_t i = 1; i < kBoardWidth; ++i) row[i] = LoadAt<uint16_t>(text.data(), i - 1);
  return row;
}

std::string BoardText(const float* row) {
  std::string text(kMaxBoardBytes, '\0');
  for (size_t i = 1; i < kBoardWidth; ++i) {
    StoreAt(text.data(), i - 1, static_cast<uint16_t>(row[i]));
  }
  return text.substr(0, static_cast<size_t>(row[0]));
}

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

std::string PackOutcome(const absl::StatusOr<std::string>& outcome) {
  return static_cast<char>(outcome.status().code()) +
         (outcome.ok() ? *outcome : std::string(outcome.status().message()));
}

absl::StatusOr<std::string> UnpackOutcome(const std::string& text) {
  if (text.empty()) return absl::InternalError("a worker gave no outcome");
  const auto code = static_cast<absl::StatusCode>(text.front());
  if (code == absl::StatusCode::kOk) return text.substr(1);
  return absl::Status(code, text.substr(1));
}

CheckpointGroup::CheckpointGroup(const KVStore& kv, Table board, std::string purpose,
                                 std::filesystem::path folder)
    : rank_(kv.rank()),
      workers_(kv.num_workers()),
      board_(std::move(board)),
      purpose_(std::move(purpose)),
      folder_(std::move(folder)) {}

absl::StatusOr<CheckpointGroup> CheckpointGroup::Meet(KVStore& kv, const std::string& purpose,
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

  // A table needs no first values, and rows that last one step show who is there.
  KVTRAIN_ASSIGN(Table board, kv.table("kvtrain/assembly", {.dim = kBoardWidth,
                                                            .init = TableOptions::Init::kZeros,
                                                            .reduction = true,
                                                            .ttl_steps = 1}));
  CheckpointGroup assembly(kv, std::move(board), purpose, path);
  const std::string intent = ChecksumOf(purpose + (path / "").lexically_normal().string());
  KVTRAIN_ASSIGN(
      assembly.first_words_,
      assembly.Exchange(status.ok() ? absl::StatusOr<std::string>(intent + *own) : status,
                        Needs::kAll));
  for (auto& [rank, word] : assembly.first_words_) {
    if (!word.starts_with(intent)) {
      return MarkedUsable(Invalid("worker ", kv.rank(), " is in a ", purpose, " with folder ",
                                  path.string(), ", and worker ", rank, " is not"));
    }
    word.erase(0, intent.size());
  }
  return assembly;
}

absl::StatusOr<CheckpointGroup::Words> CheckpointGroup::Exchange(
    const absl::StatusOr<std::string>& own, Needs needs) {
  std::vector<uint64_t> ranks(workers_);
  std::iota(ranks.begin(), ranks.end(), 0);
  const std::vector<float> own_row = BoardRow(PackOutcome(own));
  KVTRAIN_TRY(board_.push({&ranks[rank_], 1}, own_row));
  std::vector<float> rows(workers_ * kBoardWidth);
  KVTRAIN_TRY(board_.pull(ranks, rows, /*create=*/false));

  Words words;
  for (uint32_t rank = 0; rank < workers_; ++rank) {
    const std::string text = BoardText(&rows[rank * kBoardWidth]);
    if (text.empty()) {
      const bool needed = first_words_.contains(rank) && (needs == Needs::kAll || rank == leader());
      if (needed) return MarkedUsable(Lost(rank));
      continue;
    }
    absl::StatusOr<std::string> word = UnpackOutcome(text);
    if (!word.ok()) return MarkedUsable(word.status());
    words[rank] = *std::move(word);
  }
  return words;
}

absl::Status CheckpointGroup::Lost(uint32_t rank) const {
  return absl::UnavailableError(
      absl::StrCat("the ", purpose_, " was given up, since worker ", rank, " was lost during it"));
}

}  // namespace kvtrain::checkpoint
