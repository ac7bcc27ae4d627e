#include "kvstore/checkpoint/export.h"

#include <array>
#include <map>
#include <memory>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>
#include <vector>

#include "kernels/cpu/codecs.h"
#include "kvstore/base/status.h"
#include "kvstore/checkpoint/model_writer.h"
#include "kvstore/checkpoint/reader.h"
#include "kvstore/checkpoint/worker_file.h"

namespace kvtrain::checkpoint {
namespace {

struct ExportPlan {
  ModelWriter model;
  std::map<std::string, std::string> metadata;
  std::set<std::string> omitted;
};

// `renamed` has the names under which a tensor is written, where that is not its own.
ModelWriter::NamesOf PlainNames(std::map<std::string, std::vector<std::string>> renamed) {
  return [renamed = std::move(renamed)](const std::string& name) {
    const auto found = renamed.find(name);
    std::vector<std::string> names = found == renamed.end() ? std::vector{name} : found->second;
    for (std::string& each : names) each = PlainName(each);
    return names;
  };
}

const char* TensorTypeOfKey(const KeyLayout& layout) {
  constexpr std::array kTypes = {"F32", "F64", "F16", "BF16"};
  return kTypes[static_cast<size_t>(layout.dtype())];
}

std::vector<uint64_t> ShapeOfKey(const KeyLayout& layout) {
  return {layout.spec().shape().begin(), layout.spec().shape().end()};
}

void AppendInKeyType(const KeyLayout& layout, const std::byte* working, size_t count,
                     std::vector<std::byte>& scratch, ByteSink& sink) {
  scratch.resize(count * SizeOf(layout.dtype()));
  cpu::Encode({WholeEncoding(layout.dtype())}, working, count, nullptr, scratch.data());
  sink.Append(scratch);
}

absl::Status AppendDense(Reader& reader, const KeyLayout& layout, ByteSink& sink) {
  std::vector<std::byte> scratch;
  for (uint64_t chunk = 0; chunk < layout.chunks() && !sink.failed(); ++chunk) {
    KVTRAIN_ASSIGN(const ShardImage image, reader.Chunk(layout.name(), chunk));
    AppendInKeyType(layout, image.values.data(), layout.ChunkValues(chunk), scratch, sink);
  }
  return absl::OkStatus();
}

absl::Status ForEachSavedBatch(Reader& reader, const KeyLayout& layout, RowSource::Columns columns,
                               absl::FunctionRef<absl::Status(const RowBatch&)> take) {
  KVTRAIN_ASSIGN(const std::unique_ptr<RowSource> source, reader.Rows(layout.name()));
  const std::unique_ptr<RowCursor> cursor = source->Open(columns);
  RowBatch batch;
  while (true) {
    KVTRAIN_TRY(cursor->Next(batch));
    if (batch.size() == 0) return absl::OkStatus();
    KVTRAIN_TRY(take(batch));
  }
}

// A row that is not stored is zeros.
absl::Status AppendRowSparse(Reader& reader, const KeyLayout& layout, ByteSink& sink) {
  const size_t width = layout.row_width();
  const std::vector<std::byte> zeros(layout.WorkingBytes(width));
  std::vector<std::byte> scratch;
  uint64_t next = 0;
  const auto fill_to = [&](uint64_t end) {
    for (; next < end; ++next) AppendInKeyType(layout, zeros.data(), width, scratch, sink);
  };
  const auto append = [&](const RowBatch& batch) {
    for (size_t i = 0; i < batch.size(); ++i, ++next) {
      const auto id = static_cast<uint64_t>(batch.ids[i]);
      KVTRAIN_TRY(layout.CheckRow(id));
      fill_to(id);
      AppendInKeyType(layout, batch.row(i), width, scratch, sink);
    }
    return absl::OkStatus();
  };
  KVTRAIN_TRY(ForEachSavedBatch(reader, layout, RowSource::Columns::kAll, append));
  fill_to(layout.spec().shape(0));
  return absl::OkStatus();
}

absl::Status ReadSavedTable(Reader& reader, const KeyLayout& layout, RowSource::Columns columns,
                            ModelWriter::TakeRows take) {
  const size_t width = layout.row_width();
  const ExportType stored = layout.has_bf16_rows() ? ExportType::kBFloat16 : ExportType::kFloat32;
  std::vector<float> rows;
  return ForEachSavedBatch(reader, layout, columns, [&](const RowBatch& batch) {
    const size_t count = columns == RowSource::Columns::kAll ? batch.size() : 0;
    rows.resize(count * width);
    for (size_t i = 0; i < count; ++i) {
      DecodeRow(stored, batch.row(i), /*scale=*/1, {&rows[i * width], width});
    }
    return take(batch.ids, rows);
  });
}

// `reader` must last until the model is written.
absl::Status AddSavedKey(Reader& reader, const KeyLayout& layout, ExportPlan& plan) {
  if (layout.is_table()) {
    return plan.model.AddTable(
        layout.name(), layout.row_width(),
        [&reader, layout](RowSource::Columns columns, ModelWriter::TakeRows take) {
          return ReadSavedTable(reader, layout, columns, take);
        });
  }
  return plan.model.AddTensor(layout.name(), TensorTypeOfKey(layout), ShapeOfKey(layout),
                              [&reader, layout](ByteSink& sink) {
                                return (layout.is_dense() ? AppendDense : AppendRowSparse)(
                                    reader, layout, sink);
                              });
}

absl::Status AddTensorOfExtra(const std::string& name, const nlohmann::json& entry,
                              ExportPlan& plan) {
  const std::string dtype = entry.value("dtype", "F32");
  const std::vector<uint64_t> shape = entry.at("shape");
  std::string bytes;
  if (entry.contains("base64")) {
    if (!absl::Base64Unescape(entry.at("base64").get<std::string>(), &bytes)) bytes.clear();
  } else if (dtype == "F32") {
    const std::vector<float> values = entry.at("values");
    bytes.assign(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float));
  }
  auto expected = static_cast<double>(BytesPerValue(dtype));
  for (const uint64_t size : shape) expected *= static_cast<double>(size);
  if (expected != static_cast<double>(bytes.size())) {
    return Invalid("the values of the extra's tensor ", Quoted(name), " do not fit its shape");
  }
  return plan.model.AddTensor(name, dtype, shape, [bytes = std::move(bytes)](ByteSink& sink) {
    sink.Append(std::as_bytes(std::span(bytes)));
    return absl::OkStatus();
  });
}

absl::Status AddExtra(const std::string& text, ExportPlan& plan) try {
  const auto extra = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!extra.is_object()) return absl::OkStatus();
  plan.metadata = extra.value("model_metadata", plan.metadata);
  plan.model.Rename(
      PlainNames(extra.value("exported_names", std::map<std::string, std::vector<std::string>>())));
  plan.omitted = extra.value("omitted_keys", std::set<std::string>());
  if (!extra.contains("tensors")) return absl::OkStatus();
  for (const auto& [name, entry] : extra.at("tensors").items()) {
    KVTRAIN_TRY(AddTensorOfExtra(name, entry, plan));
  }
  return absl::OkStatus();
} catch (const nlohmann::json::exception& error) {
  return Invalid("the extra's tensors or metadata are malformed: ", error.what());
}

}  // namespace

absl::Status Export(const std::filesystem::path& checkpoint, const std::filesystem::path& out,
                    ExportType table_type) {
  KVTRAIN_ASSIGN(Reader reader, Reader::Open(checkpoint));
  KVTRAIN_TRY(reader.Verify());
  const Manifest& manifest = reader.manifest();
  ExportPlan plan{ModelWriter(table_type)};
  plan.model.Rename(PlainNames({}));
  KVTRAIN_ASSIGN(const std::string extra, ExtraIn(checkpoint, manifest, 0));
  KVTRAIN_TRY(Within(checkpoint, AddExtra(extra, plan)));
  for (const auto& [name, key] : manifest.keys) {
    if (plan.omitted.contains(name)) continue;
    KVTRAIN_ASSIGN(const KeyLayout layout, manifest.LayoutOf(name));
    KVTRAIN_TRY(Within(checkpoint, AddSavedKey(reader, layout, plan)));
  }
  if (table_type != ExportType::kFloat32 && !plan.model.has_tables()) {
    return Invalid("--export-dtype is for tables, and ", checkpoint.string(), " has none");
  }
  const absl::Status written = plan.model.Write(out, plan.metadata);
  return written.ok() ? written : Invalid(written.message());
}

}  // namespace kvtrain::checkpoint
