#include "kvstore/blob/log_file.h"

#include <future>
#include <mutex>
#include <string>
#include <thread>
#include <utility>

#include "kvstore/base/status.h"
#include "kvstore/blob/blob.h"
#include "kvstore/blob/output_file.h"
#include "kvstore/transport/signal_free_thread.h"

namespace kvtrain::blob {
namespace {

constexpr std::chrono::seconds kUploadInterval(5);
constexpr size_t kOverflowBytes = 2 << 20;
constexpr size_t kMaxPendingLogBytes = 64 << 20;

class LocalLog final : public LogFile {
 public:
  explicit LocalLog(OutputFile file) : file_(std::move(file)) {}

  absl::Status Write(std::string_view bytes) override { return file_.Write(bytes); }
  absl::Status Flush() override { return absl::OkStatus(); }

 private:
  OutputFile file_;
};

class RemoteLog final : public LogFile {
 public:
  RemoteLog(std::filesystem::path path, Overflow overflow)
      : path_(std::move(path)), overflow_(overflow) {
    uploader_ = SignalFreeThread([this, closed = closed_.get_future()] {
      while (closed.wait_for(kUploadInterval) == std::future_status::timeout) Flush().IgnoreError();
    });
  }

  // A store that has just failed would only hold the process up.
  ~RemoteLog() override {
    closed_.set_value();
    uploader_.join();
    if (!failed_) Flush().IgnoreError();
  }

  absl::Status Write(std::string_view bytes) override {
    const std::lock_guard lock(pending_mutex_);
    if (pending_.size() > kMaxPendingLogBytes) {
      return absl::InternalError(absl::StrCat("cannot write ", path_.native(), ": more than ",
                                              kMaxPendingLogBytes >> 20, " MiB wait for upload"));
    }
    pending_ += bytes;
    return absl::OkStatus();
  }

  absl::Status Flush() override {
    const std::lock_guard lock(upload_mutex_);
    absl::Status uploaded = Upload();
    failed_ = !uploaded.ok();
    return uploaded;
  }

 private:
  std::string Object() const {
    return number_ == 0 ? path_.native() : absl::StrCat(path_.native(), ".", number_);
  }

  bool IsFull(uint64_t bytes) const {
    return overflow_ == Overflow::kNumbered && bytes >= kOverflowBytes;
  }

  // Finds the object that an earlier writer left off in.
  absl::Status Load() {
    for (;; ++number_) {
      const auto reader = OpenReader(Object());
      if (absl::IsNotFound(reader.status())) return absl::OkStatus();
      KVTRAIN_TRY(reader.status());
      if (IsFull((*reader)->size())) continue;
      KVTRAIN_ASSIGN(uploaded_, Read(Object()));
      return absl::OkStatus();
    }
  }

  absl::Status Upload() {
    std::unique_lock lock(pending_mutex_);
    const std::string added = pending_;
    lock.unlock();
    if (added.empty()) return absl::OkStatus();
    if (!loaded_) KVTRAIN_TRY(Load());
    loaded_ = true;
    KVTRAIN_TRY(blob::Write(Object(), uploaded_ + added));
    uploaded_ += added;
    if (IsFull(uploaded_.size())) {
      uploaded_.clear();
      ++number_;
    }
    lock.lock();
    pending_.erase(0, added.size());
    return absl::OkStatus();
  }

  const std::filesystem::path path_;
  const Overflow overflow_;
  std::mutex pending_mutex_;
  std::string pending_;

  // It guards the next four.
  std::mutex upload_mutex_;
  bool loaded_ = false;
  bool failed_ = false;
  int number_ = 0;
  std::string uploaded_;

  std::promise<void> closed_;
  std::thread uploader_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<LogFile>> LogFile::Open(const std::filesystem::path& path,
                                                       Overflow overflow) {
  if (IsRemote(path)) return std::make_unique<RemoteLog>(Absolute(path), overflow);
  KVTRAIN_ASSIGN(OutputFile file, OutputFile::Open(path, OutputFile::Mode::kAppend));
  return std::make_unique<LocalLog>(std::move(file));
}

}  // namespace kvtrain::blob
