// Carries standard input to a followed run through files in its job folder. So every worker can
// read it, and lines that have left the pipe outlive a crash.
//
// Each start of the command has a session, JOB/stdin/TIME, which holds:
//
//   NUMBER-LINES  a chunk of whole lines, and how many lines came before it
//   _first        the first line with text, which gives the layout of every chunk
//   _taken        from the run: the number of a chunk that it has reached
//   _end          from the writer, after its last chunk: empty, or an error
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "kvstore/base/time.h"
#include "kvstore/options.h"

namespace kvtrain::spool {

std::filesystem::path NewSession(const std::filesystem::path& job_dir);
bool IsSession(const std::filesystem::path& path, const std::filesystem::path& job_dir);

std::filesystem::path FirstLineOf(const std::filesystem::path& chunk);
// "standard input:LINE", for a line of a chunk.
std::string LocationIn(const std::filesystem::path& chunk, size_t line);

// Copies `input` into a session on a thread of its own, a bounded way ahead of the run. It takes
// nothing from `input` until a Reader has been opened, so a run that is refused loses none of it.
class Writer {
 public:
  Writer(int input, std::filesystem::path session, WarningHandler on_warning);
  Writer(const Writer&) = delete;
  Writer& operator=(const Writer&) = delete;
  ~Writer();

 private:
  absl::Status Copy();
  // Returns false if the writer is to stop.
  bool AwaitRoom();
  bool IsReadable(Duration wait) const;
  // Appends what has come to `text_`, and returns false at the end of the input.
  absl::StatusOr<bool> ReadAvailable();
  void DropOverlongLine();
  void WriteChunk(const std::string& lines);
  void WriteUntilDone(const std::string& name, const std::string& text);

  const int input_;
  const std::filesystem::path session_;
  const WarningHandler on_warning_;
  std::string text_;
  bool has_first_line_ = false;
  bool drops_line_ = false;
  uint64_t chunks_ = 0;
  uint64_t lines_ = 0;
  std::optional<uint64_t> taken_;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

// The run's side of a session. The chunks themselves are followed as any files are, together with
// those that earlier sessions have left.
class Reader {
 public:
  static absl::StatusOr<Reader> Open(const std::filesystem::path& session);

  std::filesystem::path root() const { return session_.parent_path(); }
  bool IsOwn(const std::filesystem::path& chunk) const { return chunk.parent_path() == session_; }

  // Lets the writer go on beyond this chunk.
  void Take(const std::filesystem::path& chunk);
  // Whether the last chunk has been written. An error is the writer's.
  absl::StatusOr<bool> HasEnded() const;

  // Removes the sessions that have no chunks, this one only if it `has_ended`.
  void RemoveEmptySessions(bool has_ended) const;
  absl::Status RemoveEarlierSessions() const;

 private:
  std::filesystem::path session_;
  uint64_t taken_ = 0;
};

}  // namespace kvtrain::spool
