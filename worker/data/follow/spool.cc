#include "worker/data/follow/spool.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "kvstore/base/status.h"
#include "kvstore/blob/blob.h"
#include "kvstore/transport/signal_free_thread.h"
#include "worker/data/text/line_reader.h"

namespace kvtrain::spool {
namespace {

namespace fs = std::filesystem;

constexpr const char* kSpoolFolder = "stdin";
constexpr const char* kFirstFile = "_first";
constexpr const char* kTakenFile = "_taken";
constexpr const char* kEndFile = "_end";

constexpr size_t kChunkBytes = 1 << 20;
// Half of what a pipe holds. Input that comes more slowly waits there, to make fewer chunks.
constexpr size_t kSmallChunkBytes = 32 << 10;
constexpr Duration kChunkInterval = std::chrono::milliseconds(100);
constexpr uint64_t kChunksAhead = 32;
constexpr uint64_t kChunksPerTake = 8;

// The number before the dash of a chunk's name, and the one after it.
std::pair<uint64_t, uint64_t> NumbersOf(const fs::path& chunk) {
  const std::string name = chunk.filename();
  const size_t dash = name.find('-');
  std::pair<uint64_t, uint64_t> numbers;
  const bool parsed = absl::SimpleAtoi(name.substr(0, dash), &numbers.first) &&
                      absl::SimpleAtoi(name.substr(dash + 1), &numbers.second);
  return parsed ? numbers : std::pair<uint64_t, uint64_t>();
}

std::optional<uint64_t> ReadTaken(const fs::path& session) {
  uint64_t taken = 0;
  if (!absl::SimpleAtoi(blob::Read(session / kTakenFile).value_or(""), &taken)) return std::nullopt;
  return taken;
}

std::vector<blob::Entry> EntriesIn(const fs::path& folder) {
  return blob::List(folder).value_or(std::vector<blob::Entry>());
}

bool IsSessionName(const std::string& name) {
  return name.size() >= 16 && name.find_first_not_of("0123456789") == std::string::npos;
}

}  // namespace

fs::path NewSession(const fs::path& job_dir) {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return blob::Absolute(job_dir) / kSpoolFolder /
         absl::StrFormat("%016d", std::chrono::floor<std::chrono::microseconds>(now).count());
}

bool IsSession(const fs::path& path, const fs::path& job_dir) {
  return IsSessionName(path.filename()) &&
         blob::Absolute(path).parent_path() == blob::Absolute(job_dir) / kSpoolFolder;
}

fs::path FirstLineOf(const fs::path& chunk) { return chunk.parent_path() / kFirstFile; }

std::string LocationIn(const fs::path& chunk, size_t line) {
  return absl::StrCat("standard input:", NumbersOf(chunk).second + line);
}

Writer::Writer(int input, fs::path session, WarningHandler on_warning)
    : input_(input), session_(std::move(session)), on_warning_(std::move(on_warning)) {
  thread_ = SignalFreeThread([this] {
    const absl::Status status = Copy();
    if (!stopping_) WriteUntilDone(kEndFile, std::string(status.message()));
  });
}

Writer::~Writer() {
  stopping_ = true;
  thread_.join();
}

absl::Status Writer::Copy() {
  for (bool has_more = true; has_more && AwaitRoom();) {
    if (!IsReadable(kChunkInterval)) continue;
    const size_t before = text_.size();
    KVTRAIN_ASSIGN(has_more, ReadAvailable());
    const bool is_slow = text_.size() - before < kSmallChunkBytes;
    if (chunks_ == 0 && text_.starts_with("\x1f\x8b"))
      return Invalid("it is compressed; pipe it through gunzip");
    DropOverlongLine();
    const size_t whole = has_more ? text_.find_last_of("\r\n") + 1 : text_.size();
    if (whole > 0) WriteChunk(text_.substr(0, whole));
    text_.erase(0, whole);
    if (has_more && is_slow) std::this_thread::sleep_for(kChunkInterval);
  }
  return absl::OkStatus();
}

bool Writer::AwaitRoom() {
  const auto has_room = [this] { return taken_ && chunks_ < *taken_ + kChunksAhead; };
  while (!stopping_ && !has_room()) {
    taken_ = ReadTaken(session_);
    if (!has_room()) std::this_thread::sleep_for(kChunkInterval);
  }
  return !stopping_;
}

bool Writer::IsReadable(Duration wait) const {
  pollfd input{input_, POLLIN, 0};
  const auto milliseconds = std::chrono::ceil<std::chrono::milliseconds>(wait).count();
  return poll(&input, 1, static_cast<int>(milliseconds)) > 0;
}

absl::StatusOr<bool> Writer::ReadAvailable() {
  constexpr size_t kPieceBytes = 64 << 10;
  constexpr Duration kPause = std::chrono::milliseconds(10);
  const Time deadline = Clock::now() + kChunkInterval;
  const size_t limit = text_.size() + kChunkBytes;
  do {
    const size_t size = text_.size();
    text_.resize(size + kPieceBytes);
    const ssize_t count = read(input_, &text_[size], kPieceBytes);
    if (count < 0 && errno != EAGAIN && errno != EINTR) return Invalid(std::strerror(errno));
    text_.resize(size + std::max<ssize_t>(count, 0));
    if (count == 0) return false;
  } while (text_.size() < limit && Clock::now() < deadline && IsReadable(kPause));
  return true;
}

// Only the first line can be longer than a chunk. Its ending stays, so that lines keep their
// numbers.
void Writer::DropOverlongLine() {
  const size_t length = std::min(text_.find_first_of("\r\n"), text_.size());
  if (!drops_line_ && length <= LineReader::kMaxLineBytes) return;
  if (!drops_line_) {
    on_warning_(absl::StrCat("standard input:", lines_ + 1, ": the line is longer than ",
                             LineReader::kMaxLineBytes >> 20, " MiB; it is skipped"));
  }
  text_.erase(0, length);
  drops_line_ = text_.empty();
}

void Writer::WriteChunk(const std::string& lines) {
  if (const size_t text = lines.find_first_not_of(" \t\r\n"); text != std::string::npos) {
    if (!std::exchange(has_first_line_, true))
      WriteUntilDone(kFirstFile, lines.substr(0, lines.find_first_of("\r\n", text)) + "\n");
    WriteUntilDone(absl::StrFormat("%012d-%d", ++chunks_, lines_), lines);
  }
  lines_ += std::ranges::count(lines, '\n');
}

void Writer::WriteUntilDone(const std::string& name, const std::string& text) {
  for (bool has_warned = false;; std::this_thread::sleep_for(kChunkInterval)) {
    const absl::Status written = blob::Write(session_ / name, text);
    if (written.ok() || stopping_) return;
    if (!std::exchange(has_warned, true))
      on_warning_(absl::StrCat(written.message(), "; standard input waits until it can be"));
  }
}

absl::StatusOr<Reader> Reader::Open(const fs::path& session) {
  Reader reader;
  reader.session_ = blob::Absolute(session);
  KVTRAIN_ASSIGN(const bool has_begun, blob::Exists(session / kTakenFile));
  if (!has_begun) KVTRAIN_TRY(blob::Write(session / kTakenFile, "0"));
  reader.taken_ = ReadTaken(session).value_or(0);
  return reader;
}

void Reader::Take(const fs::path& chunk) {
  const uint64_t number = NumbersOf(chunk).first;
  if (!IsOwn(chunk) || number < taken_ + kChunksPerTake) return;
  // After a failure, the next chunk tries again.
  if (blob::Write(session_ / kTakenFile, absl::StrCat(number)).ok()) taken_ = number;
}

absl::StatusOr<bool> Reader::HasEnded() const {
  const absl::StatusOr<std::string> error = blob::Read(session_ / kEndFile);
  if (error.ok() && !error->empty()) return Invalid("standard input: ", *error);
  return error.ok();
}

void Reader::RemoveEmptySessions(bool has_ended) const {
  for (const blob::Entry& entry : EntriesIn(root())) {
    const fs::path session = root() / entry.name;
    if (!IsSessionName(entry.name) || (session == session_ && !has_ended)) continue;
    const absl::StatusOr<std::vector<blob::Entry>> files = blob::List(session);
    const auto is_chunk = [](const blob::Entry& file) { return NumbersOf(file.name).first != 0; };
    if (files.ok() && std::ranges::none_of(*files, is_chunk))
      blob::RemoveFolder(session).IgnoreError();
  }
  if (has_ended) blob::Remove(root()).IgnoreError();
}

absl::Status Reader::RemoveEarlierSessions() const {
  for (const blob::Entry& entry : EntriesIn(root())) {
    if (IsSessionName(entry.name) && root() / entry.name != session_)
      KVTRAIN_TRY(blob::RemoveFolder(root() / entry.name));
  }
  return absl::OkStatus();
}

}  // namespace kvtrain::spool
