#include "kvstore/blob/output_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <utility>

#include "kvstore/base/progress.h"
#include "kvstore/base/status.h"
#include "kvstore/blob/revalidate.h"

namespace kvtrain {
namespace {

absl::Status WriteError(const std::filesystem::path& path) {
  return absl::InternalError(
      absl::StrCat("cannot write ", path.string(), ": ", std::strerror(errno)));
}

}  // namespace

OutputFile::OutputFile(std::filesystem::path path, FILE* file)
    : path_(std::move(path)), file_(file, std::fclose) {}

absl::StatusOr<OutputFile> OutputFile::Open(const std::filesystem::path& path, Mode mode) {
  blob::Revalidate(path);
  std::error_code error;
  if (path.has_parent_path()) std::filesystem::create_directories(path.parent_path(), error);
  if (error) return Invalid("cannot make ", path.parent_path().string(), ": ", error.message());
  FILE* file = std::fopen(path.c_str(), mode == Mode::kAppend ? "ae" : "we");
  if (file == nullptr) return Invalid(WriteError(path).message());
  return OutputFile(path, file);
}

absl::Status OutputFile::Replace(const std::filesystem::path& path,
                                 std::span<const std::string_view> pieces) {
  return WriteAtomically(path, [&](const std::filesystem::path& temporary) {
    KVTRAIN_ASSIGN(OutputFile file, Open(temporary, Mode::kTruncate));
    for (const std::string_view piece : pieces) KVTRAIN_TRY(file.Write(piece));
    return file.Sync();
  });
}

OutputFile OutputFile::StandardOutput() {
  OutputFile out("standard output", stdout);
  out.file_.get_deleter() = std::fflush;
  return out;
}

absl::Status OutputFile::Write(std::string_view bytes) {
  if (bytes.empty()) return absl::OkStatus();
  if (std::fwrite(bytes.data(), bytes.size(), 1, file_.get()) != 1 ||
      std::fflush(file_.get()) != 0) {
    return WriteError(path_);
  }
  NoteProgress();
  return absl::OkStatus();
}

absl::Status OutputFile::Sync() {
  if (fsync(fileno(file_.get())) != 0) return WriteError(path_);
  NoteProgress();
  return absl::OkStatus();
}

absl::Status WriteAtomically(
    const std::filesystem::path& path,
    const std::function<absl::Status(const std::filesystem::path& temporary)>& write,
    const std::string& suffix) {
  const std::filesystem::path temporary = path.string() + suffix;
  absl::Status status = write(temporary);
  if (status.ok() && std::rename(temporary.c_str(), path.c_str()) != 0) status = WriteError(path);
  if (status.ok()) return SyncFolder(path.has_parent_path() ? path.parent_path() : ".");
  unlink(temporary.c_str());
  return status;
}

absl::Status SyncFolder(const std::filesystem::path& folder) {
  const int descriptor = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return WriteError(folder);
  // Some network file systems cannot sync a folder, and have no need to.
  absl::Status status =
      fsync(descriptor) == 0 || errno == EINVAL ? absl::OkStatus() : WriteError(folder);
  close(descriptor);
  NoteProgress();
  return status;
}

}  // namespace kvtrain
