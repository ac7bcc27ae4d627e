#include "worker/data/follow/inbox.h"

#include <algorithm>
#include <chrono>
#include <utility>
#include <vector>

#include "kvstore/base/status.h"
#include "kvstore/blob/blob.h"

namespace kvtrain {
namespace {

// Between two stretches of a long check, the run can publish or stop.
constexpr Duration kCheckStretch = std::chrono::milliseconds(250);
constexpr Duration kRetryAfterChange = std::chrono::seconds(1);
constexpr Duration kRetryAfterOutage = std::chrono::seconds(10);
// A file that comes back within this time, as after a move or a remount, is not read again.
constexpr Duration kRemembersRemoved = std::chrono::hours(1);
constexpr Duration kForgettingInterval = std::chrono::minutes(1);
constexpr size_t kMaxExtraColumnsNamed = 100;

ReadLedger::Entry LedgerEntryOf(const ArrivedFile& file, const Prefix& learned, bool is_whole) {
  return {ShortHash(file.name), is_whole ? ShortHash(file.stamp) : 0, learned};
}

}  // namespace

absl::StatusOr<std::unique_ptr<Inbox>> Inbox::Open(const FollowedSource& source,
                                                   const ExampleFormat& format, Table ledger,
                                                   uint64_t step_examples) {
  KVTRAIN_ASSIGN(Arrivals arrivals, Arrivals::Open(source));
  KVTRAIN_ASSIGN(ReadLedger loaded, ReadLedger::Load(std::move(ledger)));
  return std::unique_ptr<Inbox>(
      new Inbox(source, format, std::move(arrivals), std::move(loaded), step_examples));
}

Inbox::Inbox(const FollowedSource& source, const ExampleFormat& format, Arrivals arrivals,
             ReadLedger ledger, uint64_t step_examples)
    : source_(source),
      format_(format),
      step_examples_(step_examples),
      arrivals_(std::move(arrivals)),
      ledger_(std::move(ledger)),
      bad_lines_(source.on_warning, "bad lines of standard input were skipped"),
      replacements_(source.on_warning, "files were replaced") {}

absl::StatusOr<std::optional<Segment>> Inbox::Next(Duration wait) {
  KVTRAIN_TRY(arrivals_.Look(check_ || !segments_.empty() ? Duration() : wait));
  if (std::exchange(has_offered_, false)) {
    const ArrivedFile file = std::exchange(segments_, {}).front().file;
    if (IsCurrent(file, "all of it")) arrivals_.watch().Repeat(file, kRetryAfterChange);
  }
  KVTRAIN_TRY(ForgetRemovedFiles());
  if (!std::exchange(has_looked_, true)) {
    // A restarted run first finishes the file that it was in.
    std::deque<ArrivedFile>& queue = arrivals_.queue();
    std::stable_partition(queue.begin(), queue.end(), [this](const ArrivedFile& file) {
      const auto entry = ledger_.Find(file.id, ShortHash(file.name));
      return entry && entry->stamp == 0;
    });
  }
  bad_lines_.Tick();
  replacements_.Tick();

  for (const Time deadline = Clock::now() + kCheckStretch; segments_.empty();) {
    if (Clock::now() >= deadline) return std::nullopt;
    if (check_) {
      KVTRAIN_TRY(AdvanceCheck(*check_, deadline));
    } else if (const std::optional<ArrivedFile> file = arrivals_.Take()) {
      KVTRAIN_TRY(StartCheck(*file));
    } else {
      return std::nullopt;
    }
  }
  has_offered_ = true;
  return segments_.front();
}

absl::Status Inbox::Commit(const Segment& segment) {
  if (std::exchange(has_offered_, false)) segments_.pop_front();
  if (segment.is_last) OnLearned(segment.file);
  return ledger_.Put(segment.file.id, LedgerEntryOf(segment.file, segment.end, segment.is_last));
}

absl::Status Inbox::StartCheck(const ArrivedFile& file) {
  const ReadLedger::Entry known =
      ledger_.Find(file.id, ShortHash(file.name)).value_or(ReadLedger::Entry());
  if (ledger_.entries().contains(file.id) && known.stamp == ShortHash(file.stamp)) {
    OnLearned(file);
    return absl::OkStatus();
  }
  if (!IsCurrent(file, "it")) return absl::OkStatus();
  absl::StatusOr<std::unique_ptr<ExampleReader>> reader =
      format_.Check(file.path, [this, path = file.path](size_t line, const absl::Status& cause) {
        bad_lines_.Add(absl::StrCat(spool::LocationIn(path, line), ": ", cause.message(),
                                    "; the line is skipped"));
      });
  if (!reader.ok()) return SetAside(file, reader.status());
  for (const std::string& column : (*reader)->ExtraColumns()) {
    if (extra_columns_.size() == kMaxExtraColumnsNamed || !extra_columns_.insert(column).second)
      continue;
    source_.on_warning(absl::StrCat(source_.is_spooled ? "standard input" : file.path, ": column ",
                                    Quoted(column), " is not one of the model's, and is left out"));
  }
  check_ = std::make_unique<FileCheck>(file, *std::move(reader), known.learned, step_examples_);
  return absl::OkStatus();
}

absl::Status Inbox::AdvanceCheck(FileCheck& check, Time deadline) {
  const absl::StatusOr<bool> is_over = check.Advance(deadline);
  if (is_over.ok() && !*is_over) return absl::OkStatus();
  const std::unique_ptr<FileCheck> finished = std::move(check_);
  const ArrivedFile& file = check.file();
  if (!is_over.ok()) return SetAside(file, is_over.status());

  segments_ = check.TakeSegments();
  if (!segments_.empty()) {
    if (!check.starts_as_learned())
      replacements_.Add(file.path + " has been replaced, and is read from its start");
    return absl::OkStatus();
  }
  OnLearned(file);
  if (check.whole().examples == 0) return absl::OkStatus();
  if (!ledger_.entries().contains(file.id))
    replacements_.Add(file.path + " has been replaced by the same examples, and is not read again");
  return ledger_.Put(file.id, LedgerEntryOf(file, check.whole(), /*is_whole=*/true));
}

// Nothing is recorded, so the file is tried again when it changes, and when the run restarts with
// flags that may suit it.
absl::Status Inbox::SetAside(const ArrivedFile& file, const absl::Status& cause) {
  if (!IsCurrent(file, "it")) return absl::OkStatus();
  if (!absl::IsInvalidArgument(cause)) {
    source_.on_warning(absl::StrCat(cause.message(), "; it will be tried again"));
    arrivals_.watch().Repeat(file, kRetryAfterOutage);
    return absl::OkStatus();
  }
  // The rest of standard input has the same header.
  if (arrivals_.spool() != nullptr && arrivals_.spool()->IsOwn(file.path))
    return Within("standard input", cause);
  source_.on_warning(absl::StrCat(cause.message(), "; the file is set aside until it changes"));
  return absl::OkStatus();
}

// The watch returns a changed or renamed file again.
bool Inbox::IsCurrent(const ArrivedFile& file, const char* unread) {
  if (blob::IsRemote(file.path)) {
    if (blob::Exists(file.path).value_or(true)) return true;
  } else {
    const absl::StatusOr<FileStatus> status = StatLocalFile(file.path);
    if (status.ok() ? status->Stamp() == file.stamp : !absl::IsNotFound(status.status()))
      return true;
  }
  // A rename may be only a moment old.
  arrivals_.Look(Duration()).IgnoreError();
  const auto entry = ledger_.entries().find(file.id);
  const bool is_learned = entry != ledger_.entries().end() && entry->second.stamp != 0;
  if (!is_learned && !arrivals_.watch().Holds(file))
    source_.on_warning(absl::StrCat(file.path, " was removed before ", unread, " was learned"));
  return false;
}

void Inbox::OnLearned(const ArrivedFile& file) {
  if (source_.is_spooled) learned_chunks_.push_back({file, publishes_});
}

// A save may have been under way when a chunk was learned, so the first one does not count.
absl::Status Inbox::OnPublished(uint64_t checkpoints) {
  ++publishes_;
  std::vector<uint64_t> removed;
  bool of_earlier_session = false;
  for (; !learned_chunks_.empty() && learned_chunks_.front().publishes + checkpoints < publishes_;
       learned_chunks_.pop_front()) {
    const ArrivedFile& chunk = learned_chunks_.front().file;
    if (!blob::Remove(chunk.path).ok()) break;
    removed.push_back(chunk.id);
    of_earlier_session |= !arrivals_.spool()->IsOwn(chunk.path);
  }
  if (of_earlier_session) arrivals_.spool()->RemoveEmptySessions(/*has_ended=*/false);
  return ledger_.Erase(removed);
}

void Inbox::RemoveSpool() {
  for (const LearnedChunk& chunk : learned_chunks_) blob::Remove(chunk.file.path).IgnoreError();
  if (arrivals_.spool() != nullptr) arrivals_.spool()->RemoveEmptySessions(/*has_ended=*/true);
}

absl::Status Inbox::ForgetRemovedFiles() {
  const Time now = Clock::now();
  if (now < next_forgetting_) return absl::OkStatus();
  next_forgetting_ = now + kForgettingInterval;
  const std::optional<absl::flat_hash_set<uint64_t>> present = arrivals_.watch().PresentIds();
  if (!present) return absl::OkStatus();
  absl::flat_hash_map<uint64_t, Time> missing;
  std::vector<uint64_t> forgotten;
  for (const auto& [id, entry] : ledger_.entries()) {
    if (present->contains(id)) continue;
    const Time since = missing_since_.try_emplace(id, now).first->second;
    if (now - since >= kRemembersRemoved) {
      forgotten.push_back(id);
    } else {
      missing[id] = since;
    }
    const auto has_its_name = [name = entry.name](const ArrivedFile& file) {
      return ShortHash(file.name) == name;
    };
    if (!has_looked_ && entry.stamp == 0 && entry.name != 0 &&
        std::ranges::none_of(arrivals_.queue(), has_its_name)) {
      source_.on_warning(absl::StrCat("a file of which only the first ", entry.learned.examples,
                                      " examples were learned is no longer in ",
                                      source_.data.train));
    }
  }
  missing_since_ = std::move(missing);
  return ledger_.Erase(forgotten);
}

}  // namespace kvtrain
