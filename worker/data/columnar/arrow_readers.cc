#include "worker/data/columnar/arrow_readers.h"

#include <arrow/buffer.h>
#include <parquet/exception.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "kvstore/base/status.h"

namespace kvtrain {
namespace {

class BlobAsArrowFile final : public arrow::io::RandomAccessFile {
 public:
  explicit BlobAsArrowFile(std::shared_ptr<const blob::Reader> file) : file_(std::move(file)) {}

  arrow::Status Close() override { return arrow::Status::OK(); }
  bool closed() const override { return false; }
  arrow::Result<int64_t> Tell() const override { return position_; }
  arrow::Result<int64_t> GetSize() override { return static_cast<int64_t>(file_->size()); }

  arrow::Status Seek(int64_t position) override {
    position_ = position;
    return arrow::Status::OK();
  }

  // Arrow may call this on a thread of its own, where nothing catches.
  arrow::Result<std::shared_ptr<arrow::Buffer>> Read(int64_t bytes) override try {
    std::shared_ptr<arrow::Buffer> buffer = ReadRange(*file_, position_, bytes);
    position_ += buffer->size();
    return buffer;
  } catch (const ReadFailure& failure) {
    return arrow::Status::IOError(std::string(failure.status.message()));
  }

  arrow::Result<int64_t> Read(int64_t bytes, void* out) override {
    ARROW_ASSIGN_OR_RAISE(const std::shared_ptr<arrow::Buffer> buffer, Read(bytes));
    std::memcpy(out, buffer->data(), buffer->size());
    return buffer->size();
  }

 private:
  const std::shared_ptr<const blob::Reader> file_;
  int64_t position_ = 0;
};

template <typename Call>
auto Catching(Call call) -> absl::StatusOr<decltype(call())> try {
  return call();
} catch (const ReadFailure& failure) {
  return failure.status;
} catch (const std::exception& error) {
  return Invalid("Apache Arrow cannot read it: ", error.what());
}

class CatchingFile final : public ColumnarFile {
 public:
  explicit CatchingFile(std::unique_ptr<ThrowingReader> reader) : reader_(std::move(reader)) {}

  const std::vector<std::string>& names() const override { return reader_->names; }
  absl::StatusOr<uint64_t> CountRows() override {
    return Catching([&] { return reader_->CountRows(); });
  }
  absl::StatusOr<size_t> Read(uint64_t first, size_t count, bool goes_on,
                              std::span<CellColumn> columns) override {
    return Catching([&] { return reader_->Read(first, count, goes_on, columns); });
  }

 private:
  const std::unique_ptr<ThrowingReader> reader_;
};

}  // namespace

std::shared_ptr<arrow::Buffer> ReadRange(const blob::Reader& file, int64_t offset, int64_t bytes) {
  const auto size = static_cast<int64_t>(file.size());
  offset = std::clamp<int64_t>(offset, 0, size);
  std::string content(std::clamp<int64_t>(bytes, 0, size - offset), '\0');
  absl::Status status = file.ReadAt(offset, std::as_writable_bytes(std::span(content)));
  if (!status.ok()) throw ReadFailure{std::move(status)};
  return arrow::Buffer::FromString(std::move(content));
}

std::shared_ptr<arrow::io::RandomAccessFile> AsArrowFile(std::shared_ptr<const blob::Reader> file) {
  return std::make_shared<BlobAsArrowFile>(std::move(file));
}

void KvtrainOpenColumnarFile(const ColumnarFile::Source& source,
                             absl::StatusOr<std::unique_ptr<ColumnarFile>>& file) {
  file = Catching([&]() -> std::unique_ptr<ColumnarFile> {
    const std::string magic = ReadRange(*source.bytes, 0, 4)->ToString();
    const bool is_stream = magic == "\xff\xff\xff\xff";
    return std::make_unique<CatchingFile>(is_stream || magic == "ARRO" ? OpenIpc(source, is_stream)
                                                                       : OpenParquet(source));
  });
}

}  // namespace kvtrain
