#include "kvstore/checkpoint/model_writer.h"

#include <algorithm>
#include <deque>
#include <nlohmann/json.hpp>
#include <utility>

#include "kernels/portable.h"
#include "kvstore/base/status.h"
#include "kvstore/format/finite_check.h"
#include "kvstore/format/hasher.h"
#include "kvstore/format/model_checksums.h"
#include "kvstore/kvstore.h"

namespace kvtrain {
namespace {

constexpr size_t kExportPieceBytes = 1 << 20;

// One of the tensors that a table is exported as.
struct TableTensor {
  enum class Kind : uint8_t { kIds, kRows, kScales };

  const char* suffix() const {
    return kind == Kind::kIds ? ".ids" : kind == Kind::kRows ? ".rows" : ".scales";
  }
  const char* dtype() const {
    return kind == Kind::kIds ? "I64" : kind == Kind::kRows ? TensorTypeOf(type) : "F32";
  }
  std::vector<uint64_t> Shape(uint64_t rows) const {
    return kind == Kind::kRows ? std::vector<uint64_t>{rows, width} : std::vector<uint64_t>{rows};
  }

  // Appends this tensor's part of a batch.
  void Append(std::span<const int64_t> ids, std::span<const float> rows, ByteSink& sink) const {
    if (kind == Kind::kIds) return sink.Append(std::as_bytes(ids));
    const size_t row_bytes = BytesPerValue(dtype()) * (kind == Kind::kRows ? width : 1);
    std::vector<std::byte> bytes(ids.size() * row_bytes);
    for (size_t i = 0; i < ids.size(); ++i) {
      const std::span<const float> row = rows.subspan(i * width, width);
      if (kind == Kind::kRows) {
        EncodeRow(type, row, &bytes[i * row_bytes]);
      } else {
        StoreAt(bytes.data(), i, Int8Scale(row));
      }
    }
    sink.Append(bytes);
  }

  absl::Status Produce(const ModelWriter::ReadRows& read, ByteSink& sink) const {
    return read(kind == Kind::kIds ? RowSource::Columns::kIds : RowSource::Columns::kAll,
                [&](std::span<const int64_t> ids, std::span<const float> rows) {
                  Append(ids, rows, sink);
                  return sink.failed() ? absl::CancelledError() : absl::OkStatus();
                });
  }

  Kind kind;
  ExportType type;
  size_t width;
};

// Hashes what it passes on.
struct HashingSink final : ByteSink {
  explicit HashingSink(ByteSink& next) : out(next) {}

  void Append(std::span<const std::byte> bytes) override {
    hasher.Append(bytes);
    out.Append(bytes);
  }
  bool failed() const override { return out.failed(); }

  ByteSink& out;
  Hasher hasher;
};

}  // namespace

// Finds what the header must say of a tensor.
class ModelWriter::Summary final : public ByteSink {
 public:
  Summary(std::string type, const std::function<void()>& on_progress)
      : dtype(std::move(type)), on_progress_(on_progress) {}

  void Append(std::span<const std::byte> values) override {
    bytes += values.size();
    while (!values.empty()) {
      const std::span<const std::byte> piece =
          values.first(std::min(values.size(), kExportPieceBytes));
      hasher.Append(piece);
      is_finite = is_finite && AllFinite({.dtype = dtype, .bytes = piece});
      on_progress_();
      values = values.subspan(piece.size());
    }
  }

  const std::string dtype;
  uint64_t bytes = 0;
  Hasher hasher;
  bool is_finite = true;

 private:
  const std::function<void()>& on_progress_;
};

ModelWriter::ModelWriter(ExportType table_type, std::function<void()> on_progress)
    : table_type_(table_type), on_progress_(std::move(on_progress)) {}

absl::Status ModelWriter::Add(const std::string& name, const std::vector<uint64_t>& shape,
                              Summary& summary, const SafetensorsWriter::Producer& producer) {
  const uint64_t hash = summary.hasher.TakeDigest();
  for (const std::string& each : names_of_(name)) {
    if (entries_.contains(each)) return Invalid("two tensors would be named ", Quoted(each));
    entries_[each] = {{each, summary.dtype, shape, summary.bytes}, hash, producer};
    if (!summary.is_finite) nonfinite_tensors_.push_back(each);
  }
  return absl::OkStatus();
}

absl::Status ModelWriter::AddTensor(const std::string& name, std::string dtype,
                                    const std::vector<uint64_t>& shape,
                                    const SafetensorsWriter::Producer& producer) {
  Summary summary(std::move(dtype), on_progress_);
  KVTRAIN_TRY(producer(summary));
  return Add(name, shape, summary, producer);
}

absl::Status ModelWriter::AddTensor(const SafeTensor& tensor) {
  return AddTensor(tensor.name, tensor.dtype, tensor.shape, [bytes = tensor.bytes](ByteSink& sink) {
    sink.Append(bytes);
    return absl::OkStatus();
  });
}

absl::Status ModelWriter::AddTable(const std::string& name, size_t width, const ReadRows& read) {
  using Kind = TableTensor::Kind;
  const ExportType type = name.starts_with("kvtrain.") ? ExportType::kFloat32 : table_type_;
  std::vector<TableTensor> tensors = {{Kind::kIds, type, width}, {Kind::kRows, type, width}};
  if (type == ExportType::kInt8) tensors.push_back({Kind::kScales, type, width});
  std::deque<Summary> summaries;
  for (const TableTensor& tensor : tensors) summaries.emplace_back(tensor.dtype(), on_progress_);
  uint64_t count = 0;
  const auto summarize = [&](std::span<const int64_t> ids, std::span<const float> rows) {
    count += ids.size();
    for (size_t i = 0; i < tensors.size(); ++i) tensors[i].Append(ids, rows, summaries[i]);
    return absl::OkStatus();
  };
  KVTRAIN_TRY(read(RowSource::Columns::kAll, summarize));
  for (size_t i = 0; i < tensors.size(); ++i) {
    const TableTensor& tensor = tensors[i];
    KVTRAIN_TRY(Add(name + tensor.suffix(), tensor.Shape(count), summaries[i],
                    [tensor, read](ByteSink& sink) { return tensor.Produce(read, sink); }));
  }
  has_tables_ = true;
  return absl::OkStatus();
}

absl::Status ModelWriter::AddTable(const Table& table) {
  const size_t batch_size = DivideRoundingUp(kExportPieceBytes, table.dim() * sizeof(float));
  const auto read = [table, batch_size](RowSource::Columns /*columns*/, TakeRows take) {
    KVTRAIN_ASSIGN(TableScan scan, table.scan(batch_size));
    while (true) {
      KVTRAIN_ASSIGN(const TableContents batch, scan.next());
      if (batch.ids.empty()) return absl::OkStatus();
      KVTRAIN_TRY(
          take({reinterpret_cast<const int64_t*>(batch.ids.data()), batch.ids.size()}, batch.rows));
    }
  };
  return AddTable(table.name(), table.dim(), read);
}

absl::Status ModelWriter::Write(const std::filesystem::path& path,
                                std::map<std::string, std::string> metadata) const {
  if (has_tables_ && table_type_ != ExportType::kFloat32) {
    metadata[kModelFormatKey] = kCompactModelFormat;
  }
  metadata.emplace(kModelFormatKey, "1");
  SafetensorsWriter file;
  std::vector<TensorExtent> extents;
  std::vector<uint64_t> hashes;
  for (const auto& named : entries_) {
    const Entry& entry = named.second;
    extents.push_back(entry.extent);
    hashes.push_back(entry.hash);
    file.Add(named.first, entry.extent.dtype, entry.extent.shape, [&entry](ByteSink& sink) {
      HashingSink hashing(sink);
      absl::Status produced = entry.producer(hashing);
      // The file has the cause of its own failure.
      if (sink.failed()) return absl::OkStatus();
      if (!produced.ok() || hashing.hasher.TakeDigest() == entry.hash) return produced;
      return absl::AbortedError(Quoted(entry.extent.name) + " changed while it was exported");
    });
  }
  try {
    AddModelChecksums(extents, hashes, metadata);
    KVTRAIN_TRY(file.Seal(metadata).status());
  } catch (const nlohmann::json::exception&) {
    return Invalid("a key's name is not UTF-8, as the names in a safetensors file must be");
  }
  return file.WriteFile(path, [this](std::string_view /*piece*/) { on_progress_(); });
}

}  // namespace kvtrain
