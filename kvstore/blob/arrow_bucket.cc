// libkvtrain_s3.so: a Bucket on Arrow's S3FileSystem, and so on the AWS SDK.
#include <arrow/filesystem/s3fs.h>
#include <arrow/io/interfaces.h>
#include <arrow/memory_pool.h>
#include <arrow/util/io_util.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <functional>
#include <future>
#include <random>
#include <utility>

#include "absl/strings/match.h"
#include "kvstore/base/status.h"
#include "kvstore/blob/bucket.h"
#include "kvstore/transport/signal_free_thread.h"

namespace kvtrain::blob {
namespace {

// Arrow's parts have a fixed size, and S3 takes at most 10,000 for an object.
constexpr uint64_t kPartBytes = 10 << 20;
constexpr uint64_t kMaxObjectBytes = 10'000 * kPartBytes;
constexpr uint64_t kMaxPartsInFlight = 4;
constexpr size_t kMaxRequestBytes = 32 << 20;

std::atomic<bool> process_is_exiting = false;

// Retries what the SDK marks as transient, such as throttling, an error of the server and a broken
// connection. The pauses grow exponentially and have full jitter, as AWS recommends.
class Backoff final : public arrow::fs::S3RetryStrategy {
 public:
  explicit Backoff(int max_attempts) : max_attempts_(max_attempts) {}

  bool ShouldRetry(const AWSErrorDetail& error, int64_t retries) override {
    return error.should_retry && retries + 1 < max_attempts_ && !process_is_exiting;
  }

  int64_t CalculateDelayBeforeNextRetry(const AWSErrorDetail& /*error*/, int64_t retries) override {
    constexpr int64_t kFirstMs = 100;
    constexpr int64_t kLongestMs = 10'000;
    std::random_device entropy;
    return entropy() % std::min(kFirstMs << std::min<int64_t>(retries, 16), kLongestMs);
  }

 private:
  const int max_attempts_;
};

// As Arrow names an object.
std::string BucketAndKey(const std::string& url) { return url.substr(sizeof("s3://") - 1); }

absl::Status ToStatus(const char* verb, const std::string& url, const arrow::Status& status) {
  if (status.ok()) return absl::OkStatus();
  const std::string cannot = absl::StrCat("cannot ", verb, " ", url, ": ");
  if (arrow::internal::ErrnoFromStatus(status) == ENOENT) {
    return absl::NotFoundError(cannot + "there is no such object or bucket");
  }
  for (const char* code : {"ACCESS_DENIED", "INVALID_ACCESS_KEY_ID", "SIGNATURE_DOES_NOT_MATCH"}) {
    if (absl::StrContains(status.message(), code)) {
      return Invalid(cannot, status.message(), "; check the AWS credentials and what they allow");
    }
  }
  if (absl::StrContains(status.message(), "NO_SUCH_BUCKET")) {
    return Invalid(cannot, "there is no such bucket");
  }
  return absl::InternalError(cannot + status.message());
}

// Arrow and the SDK start threads as they go, which would take the program's signals. Here they
// inherit a mask that blocks those, while the caller can still be interrupted.
absl::Status Call(const char* verb, const std::string& url, std::function<arrow::Status()> work) {
  std::packaged_task<arrow::Status()> task(std::move(work));
  std::future<arrow::Status> result = task.get_future();
  SignalFreeThread(std::move(task)).join();
  return ToStatus(verb, url, result.get());
}

class ObjectReader final : public Reader {
 public:
  ObjectReader(std::string url, std::shared_ptr<arrow::io::RandomAccessFile> file, uint64_t size,
               void (*note_progress)())
      : url_(std::move(url)), file_(std::move(file)), size_(size), note_progress_(note_progress) {}

  uint64_t size() const override { return size_; }

  absl::Status ReadAt(uint64_t offset, std::span<std::byte> out) const override {
    while (!out.empty()) {
      int64_t count = 0;
      const auto read = [&] {
        return file_
            ->ReadAt(static_cast<int64_t>(offset),
                     static_cast<int64_t>(std::min(out.size(), kMaxRequestBytes)), out.data())
            .Value(&count);
      };
      if (offset < size_) KVTRAIN_TRY(Call("read", url_, read));
      if (count == 0) return absl::DataLossError(url_ + " ends too soon");
      offset += count;
      out = out.subspan(count);
      note_progress_();
    }
    return absl::OkStatus();
  }

 private:
  const std::string url_;
  const std::shared_ptr<arrow::io::RandomAccessFile> file_;
  const uint64_t size_;
  void (*const note_progress_)();
};

absl::Status CheckObjectSize(const std::string& url, uint64_t bytes) {
  if (bytes <= kMaxObjectBytes) return absl::OkStatus();
  return Invalid("cannot write ", url, ": it would have ", bytes, " bytes, and kvtrain uploads at ",
                 "most ", kMaxObjectBytes, " to one object; write it to a local folder");
}

class ObjectWriter final : public Writer {
 public:
  ObjectWriter(std::string url, std::shared_ptr<arrow::io::OutputStream> stream,
               void (*note_progress)())
      : url_(std::move(url)), stream_(std::move(stream)), note_progress_(note_progress) {}

  // A stream that is destroyed while it is open completes its upload. So one that S3 would not let
  // abort is never destroyed.
  ~ObjectWriter() override {
    if (stream_->closed()) return;
    Call("write", url_, [&] {
      static_cast<void>(stream_->Flush());
      return stream_->Abort();
    }).IgnoreError();
    // NOLINTNEXTLINE(bugprone-unused-return-value)
    if (!stream_->closed())
      static_cast<void>(std::make_unique<decltype(stream_)>(stream_).release());
  }

  absl::Status Append(std::string_view bytes) override {
    status_.Update(CheckObjectSize(url_, size_ + bytes.size()));
    while (status_.ok() && !bytes.empty()) {
      const std::string_view piece = bytes.substr(0, kPartBytes - size_ % kPartBytes);
      bytes.remove_prefix(piece.size());
      size_ += piece.size();
      // Arrow only copies bytes until a part is full. It then uploads that in the background.
      status_ = size_ % kPartBytes != 0 ? ToStatus("write", url_, stream_->Write(piece))
                                        : Call("write", url_, [&] { return EndPart(piece); });
      note_progress_();
    }
    return status_;
  }

  absl::Status Commit() override {
    // An upload can no longer be aborted once Close has failed.
    const auto close = [&] {
      ARROW_RETURN_NOT_OK(stream_->Flush());
      return stream_->Close();
    };
    if (status_.ok()) status_ = Call("write", url_, close);
    note_progress_();
    return status_;
  }

 private:
  arrow::Status EndPart(std::string_view piece) {
    ARROW_RETURN_NOT_OK(stream_->Write(piece));
    return size_ / kPartBytes % kMaxPartsInFlight == 0 ? stream_->Flush() : arrow::Status::OK();
  }

  const std::string url_;
  const std::shared_ptr<arrow::io::OutputStream> stream_;
  void (*const note_progress_)();
  uint64_t size_ = 0;
  // The first error, after which nothing may be committed.
  absl::Status status_;
};

Entry ToEntry(const arrow::fs::FileInfo& info) {
  if (!info.IsFile()) return {info.base_name(), /*is_folder=*/true};
  return {info.base_name(), /*is_folder=*/false, static_cast<uint64_t>(info.size()),
          std::chrono::floor<std::chrono::seconds>(info.mtime().time_since_epoch()).count()};
}

absl::Status UnlessNotFound(const absl::Status& status) {
  return absl::IsNotFound(status) ? absl::OkStatus() : status;
}

class ArrowBucket final : public Bucket {
 public:
  ArrowBucket(std::shared_ptr<arrow::fs::FileSystem> s3, void (*note_progress)())
      : s3_(std::move(s3)), note_progress_(note_progress) {}

  absl::StatusOr<Entry> Stat(const std::string& url) override {
    arrow::fs::FileInfo info;
    KVTRAIN_TRY(Call("read", url, [&] {
      ARROW_ASSIGN_OR_RAISE(info, s3_->GetFileInfo(BucketAndKey(url)));
      const bool found = info.type() != arrow::fs::FileType::NotFound;
      return found ? arrow::Status::OK() : arrow::internal::IOErrorFromErrno(ENOENT, url);
    }));
    return ToEntry(info);
  }

  absl::StatusOr<std::shared_ptr<const Reader>> OpenReader(const std::string& url) override {
    std::shared_ptr<arrow::io::RandomAccessFile> file;
    int64_t size = 0;
    KVTRAIN_TRY(Call("read", url, [&] {
      ARROW_ASSIGN_OR_RAISE(file, s3_->OpenInputFile(BucketAndKey(url)));
      return file->GetSize().Value(&size);
    }));
    return std::make_shared<ObjectReader>(url, std::move(file), size, note_progress_);
  }

  absl::StatusOr<std::unique_ptr<Writer>> OpenWriter(const std::string& url,
                                                     uint64_t bytes) override {
    KVTRAIN_TRY(CheckObjectSize(url, bytes));
    std::shared_ptr<arrow::io::OutputStream> stream;
    KVTRAIN_TRY(Call("write", url,
                     [&] { return s3_->OpenOutputStream(BucketAndKey(url)).Value(&stream); }));
    return std::make_unique<ObjectWriter>(url, std::move(stream), note_progress_);
  }

  absl::StatusOr<std::vector<Entry>> List(const std::string& url) override {
    arrow::fs::FileSelector selector;
    selector.base_dir = BucketAndKey(url);
    std::vector<arrow::fs::FileInfo> found;
    KVTRAIN_TRY(Call("list", url, [&] { return s3_->GetFileInfo(selector).Value(&found); }));
    std::vector<Entry> entries(found.size());
    std::ranges::transform(found, entries.begin(), ToEntry);
    std::ranges::sort(entries, {}, &Entry::name);
    note_progress_();
    return entries;
  }

  absl::Status Remove(const std::string& url) override {
    absl::Status removed = Call("remove", url, [&] { return s3_->DeleteFile(BucketAndKey(url)); });
    note_progress_();
    if (!absl::IsNotFound(removed)) return removed;
    const absl::StatusOr<std::vector<Entry>> entries = List(url);
    if (!entries.ok()) return UnlessNotFound(entries.status());
    if (entries->empty()) return RemoveFolder(url);
    return absl::InternalError(absl::StrCat("cannot remove ", url, ": the folder is not empty"));
  }

  absl::Status RemoveFolder(const std::string& url) override {
    // Arrow would empty the bucket.
    if (!absl::StrContains(BucketAndKey(url), '/'))
      return Invalid("cannot remove the bucket ", url);
    return UnlessNotFound(Call("remove", url, [&] { return s3_->DeleteDir(BucketAndKey(url)); }));
  }

 private:
  const std::shared_ptr<arrow::fs::FileSystem> s3_;
  void (*const note_progress_)();
};

// The SDK must be shut down before its static objects are destroyed. Exit handlers run in reverse,
// so this is called once a client has made those objects. A forked child lacks the SDK's threads.
void FinalizeAtExit() {
  static const pid_t process = getpid();
  [[maybe_unused]] static const int registered = std::atexit([] {
    process_is_exiting = true;
    if (getpid() == process) static_cast<void>(arrow::fs::EnsureS3Finalized());
  });
}

arrow::Result<std::shared_ptr<arrow::fs::S3FileSystem>> Connect(const std::string& bucket,
                                                                const AwsSettings& settings) {
  ARROW_RETURN_NOT_OK(arrow::fs::EnsureS3Initialized());
  arrow::fs::S3Options options = arrow::fs::S3Options::Defaults();
  options.endpoint_override = settings.endpoint;
  options.tls_ca_file_path = settings.ca_file;
  options.retry_strategy = std::make_shared<Backoff>(settings.max_attempts);
  options.connect_timeout = 5;
  // With curl this bounds the time in which no byte moves.
  options.request_timeout = 30;
  // An object smaller than a part then takes one request.
  options.allow_delayed_open = true;
  if (settings.endpoint.empty()) {
    // AWS serves a bucket only in its own region. If it does not tell, the SDK takes the configured
    // one. The lookup has a client of its own, with the global options.
    ARROW_RETURN_NOT_OK(arrow::fs::Initialize({.tls_ca_file_path = settings.ca_file}));
    options.region = arrow::fs::ResolveS3BucketRegion(bucket).ValueOr("");
  }
  // Arrow's default pool holds on to freed parts, which counts against a server's memory.
  auto s3 =
      arrow::fs::S3FileSystem::Make(options, arrow::io::IOContext(arrow::system_memory_pool()));
  FinalizeAtExit();
  return s3;
}

}  // namespace

void KvtrainOpenBucket(const std::string& name, const AwsSettings& settings,
                       void (*note_progress)(), absl::StatusOr<std::unique_ptr<Bucket>>& bucket) {
  std::shared_ptr<arrow::fs::S3FileSystem> s3;
  const absl::Status connected =
      Call("use", "s3://" + name, [&] { return Connect(name, settings).Value(&s3); });
  if (connected.ok()) {
    bucket = std::make_unique<ArrowBucket>(std::move(s3), note_progress);
  } else {
    bucket = connected;
  }
}

}  // namespace kvtrain::blob
