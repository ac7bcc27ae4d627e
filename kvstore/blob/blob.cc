#include "kvstore/blob/blob.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "kvstore/base/status.h"
#include "kvstore/blob/bucket.h"
#include "kvstore/blob/output_file.h"
#include "kvstore/blob/revalidate.h"

namespace kvtrain::blob {
namespace {

namespace fs = std::filesystem;

absl::Status FileError(const char* verb, const fs::path& path, const std::error_code& error) {
  const std::string text = absl::StrCat("cannot ", verb, " ", path.string(), ": ", error.message());
  return error == std::errc::no_such_file_or_directory ? absl::NotFoundError(text)
                                                       : absl::InternalError(text);
}

std::error_code LastError() { return {errno, std::generic_category()}; }

class FileReader final : public Reader {
 public:
  FileReader(fs::path path, int descriptor, uint64_t size)
      : path_(std::move(path)), descriptor_(descriptor), size_(size) {}
  ~FileReader() override { close(descriptor_); }

  uint64_t size() const override { return size_; }

  absl::Status ReadAt(uint64_t offset, std::span<std::byte> out) const override {
    while (!out.empty()) {
      const ssize_t count = pread(descriptor_, out.data(), out.size(), static_cast<off_t>(offset));
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) return FileError("read", path_, LastError());
      if (count == 0) return absl::DataLossError(path_.string() + " ends too soon");
      offset += count;
      out = out.subspan(count);
    }
    return absl::OkStatus();
  }

 private:
  const fs::path path_;
  const int descriptor_;
  const uint64_t size_;
};

class FileWriter final : public Writer {
 public:
  FileWriter(fs::path path, fs::path temporary, OutputFile file)
      : path_(std::move(path)), temporary_(std::move(temporary)), file_(std::move(file)) {}
  ~FileWriter() override {
    if (!committed_) unlink(temporary_.c_str());
  }

  // Syncing along the way keeps the last sync from taking so long that it looks like a hang.
  absl::Status Append(std::string_view bytes) override {
    constexpr size_t kMaxUnsyncedBytes = 256 << 20;
    KVTRAIN_TRY(file_.Write(bytes));
    unsynced_ += bytes.size();
    if (unsynced_ < kMaxUnsyncedBytes) return absl::OkStatus();
    unsynced_ = 0;
    return file_.Sync();
  }

  absl::Status Commit() override {
    KVTRAIN_TRY(file_.Sync());
    if (rename(temporary_.c_str(), path_.c_str()) != 0) {
      return FileError("write", path_, LastError());
    }
    committed_ = true;
    return SyncFolder(path_.has_parent_path() ? path_.parent_path() : ".");
  }

 private:
  const fs::path path_;
  const fs::path temporary_;
  OutputFile file_;
  size_t unsynced_ = 0;
  bool committed_ = false;
};

}  // namespace

bool IsRemote(const fs::path& path) { return path.native().starts_with("s3:/"); }

fs::path Absolute(const fs::path& path) {
  std::error_code ignored;
  fs::path full = IsRemote(path) ? fs::path(path.native().substr(3)) : fs::absolute(path, ignored);
  full = full.lexically_normal();
  if (!full.has_filename()) full = full.parent_path();
  return IsRemote(path) ? fs::path("s3://" + full.relative_path().native()) : full;
}

absl::StatusOr<Entry> Stat(const fs::path& path) {
  if (IsRemote(path)) {
    KVTRAIN_ASSIGN(Bucket* const bucket, BucketOf(path));
    return bucket->Stat(Absolute(path));
  }
  Revalidate(path);
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (error == std::errc::not_a_directory) {
    error = std::make_error_code(std::errc::no_such_file_or_directory);
  }
  if (error) return FileError("read", path, error);
  return Entry{path.filename(), fs::is_directory(status),
               fs::is_regular_file(status) ? fs::file_size(path, error) : 0};
}

absl::StatusOr<bool> Exists(const fs::path& path) {
  const absl::Status found = Stat(path).status();
  if (found.ok() || absl::IsNotFound(found)) return found.ok();
  return found;
}

absl::StatusOr<std::shared_ptr<const Reader>> OpenReader(const fs::path& path) {
  if (IsRemote(path)) {
    KVTRAIN_ASSIGN(Bucket* const bucket, BucketOf(path));
    return bucket->OpenReader(Absolute(path));
  }
  Revalidate(path);
  // This refuses all but regular files. To open a pipe would block.
  std::error_code error;
  static_cast<void>(fs::file_size(path, error));
  if (error) return FileError("read", path, error);
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return FileError("read", path, LastError());
  // A size from before the opening may be an NFS client's old one, or that of a replaced file.
  struct stat info {};
  if (fstat(descriptor, &info) == 0)
    return std::make_shared<FileReader>(path, descriptor, info.st_size);
  error = LastError();
  close(descriptor);
  return FileError("read", path, error);
}

absl::StatusOr<std::unique_ptr<Writer>> OpenWriter(const fs::path& path, uint64_t bytes) {
  if (IsRemote(path)) {
    KVTRAIN_ASSIGN(Bucket* const bucket, BucketOf(path));
    return bucket->OpenWriter(Absolute(path), bytes);
  }
  fs::path temporary = path.string() + ".kvtrain-partial";
  KVTRAIN_ASSIGN(OutputFile file, OutputFile::Open(temporary, OutputFile::Mode::kTruncate));
  return std::make_unique<FileWriter>(path, std::move(temporary), std::move(file));
}

absl::StatusOr<std::string> Read(const fs::path& path) {
  KVTRAIN_ASSIGN(const auto reader, OpenReader(path));
  std::string bytes(reader->size(), 0);
  KVTRAIN_TRY(reader->ReadAt(0, std::as_writable_bytes(std::span(bytes))));
  return bytes;
}

absl::Status Write(const fs::path& path, std::string_view bytes) {
  KVTRAIN_ASSIGN(const auto writer, OpenWriter(path, bytes.size()));
  KVTRAIN_TRY(writer->Append(bytes));
  return writer->Commit();
}

absl::StatusOr<std::vector<Entry>> List(const fs::path& folder) {
  if (IsRemote(folder)) {
    KVTRAIN_ASSIGN(Bucket* const bucket, BucketOf(folder));
    return bucket->List(Absolute(folder));
  }
  Revalidate(folder);
  std::vector<Entry> entries;
  std::error_code error;
  std::error_code ignored;
  for (fs::directory_iterator it(folder, error), end; !error && it != end; it.increment(error)) {
    entries.push_back({it->path().filename(), fs::is_directory(it->symlink_status(ignored)),
                       it->is_regular_file(ignored) ? it->file_size(ignored) : 0});
  }
  if (error) return FileError("list", folder, error);
  std::ranges::sort(entries, {}, &Entry::name);
  return entries;
}

absl::Status Remove(const fs::path& file) {
  if (IsRemote(file)) {
    KVTRAIN_ASSIGN(Bucket* const bucket, BucketOf(file));
    return bucket->Remove(Absolute(file));
  }
  Revalidate(file);
  std::error_code error;
  fs::remove(file, error);
  return error ? FileError("remove", file, error) : absl::OkStatus();
}

absl::Status RemoveFolder(const fs::path& folder) {
  if (IsRemote(folder)) {
    KVTRAIN_ASSIGN(Bucket* const bucket, BucketOf(folder));
    return bucket->RemoveFolder(Absolute(folder));
  }
  Revalidate(folder);
  std::error_code error;
  fs::remove_all(folder, error);
  return error ? FileError("remove", folder, error) : absl::OkStatus();
}

}  // namespace kvtrain::blob
