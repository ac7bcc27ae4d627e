#include "kvstore/checkpoint/export.h"

#include <algorithm>
#include <array>
#include <memory>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>
#include <vector>

#include "kernels/cpu/codecs.h"
#include "kvstore/base/status.h"
#include "kvstore/checkpoint/worker_file.h"
#include "kvstore/format/model_checksums.h"
#include "kvstore/format/saved_shard.h"

namespace kvtrain::checkpoint {
namespace {

// What is being exported. The tensors' producers point into it.
struct ExportPlan {
  std::vector<TensorFile> files;
  SafetensorsWriter tensors;
  std::map<std::string, std::string> metadata;
  std::set<std::string> omitted;
  // The names under which a key or an extra's tensor is written, where that is not its own.
  std::map<std::string, std::vector<std::string>> exported_names;
  std::set<std::string> names;

  absl::Status Add(const std::string& name, const std::string& dtype,
                   const std::vector<uint64_t>& shape,
                   const SafetensorsWriter::Producer& producer) {
    const auto found = exported_names.find(name);
    for (const std::string& given :
         found == exported_names.end() ? std::vector{name} : found->second) {
      const std::string each = PlainName(given);
      if (!names.insert(each).second) return Invalid("two tensors would be named ", Quoted(each));
      tensors.Add(each, dtype, shape, producer);
    }
    return absl::OkStatus();
  }
};

using SortedRows = std::vector<std::pair<int64_t, const std::byte*>>;

const char* TensorTypeOf(const KeyLayout& layout) {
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

absl::Status AddDense(const KeyLayout& layout, ExportPlan& plan) {
  std::vector<const std::byte*> chunks;
  for (uint64_t chunk = 0; chunk < layout.chunks(); ++chunk) {
    KVTRAIN_ASSIGN(const SavedShard shard,
                   SavedShard::Read(plan.files[layout.PartitionOfChunk(chunk)], layout, chunk));
    chunks.push_back(shard.values.data());
  }
  return plan.Add(layout.name(), TensorTypeOf(layout), ShapeOfKey(layout), [=](ByteSink& sink) {
    std::vector<std::byte> scratch;
    for (uint64_t chunk = 0; chunk < chunks.size(); ++chunk) {
      AppendInKeyType(layout, chunks[chunk], layout.ChunkValues(chunk), scratch, sink);
    }
  });
}

absl::Status AddRows(const KeyLayout& layout, ExportPlan& plan) {
  const auto rows = std::make_shared<SortedRows>();
  for (const TensorFile& file : plan.files) {
    KVTRAIN_ASSIGN(const SavedShard shard, SavedShard::Read(file, layout, 0));
    for (size_t i = 0; i < shard.rows.count; ++i) {
      rows->emplace_back(shard.rows.id(i), shard.rows.row(i));
    }
  }
  std::sort(rows->begin(), rows->end());

  const size_t width = layout.row_width();
  if (layout.is_table()) {
    KVTRAIN_TRY(plan.Add(layout.name() + ".ids", "I64", {rows->size()}, [=](ByteSink& sink) {
      for (const auto& [id, row] : *rows) sink.AppendValue(id);
    }));
    return plan.Add(layout.name() + ".rows", "F32", {rows->size(), width}, [=](ByteSink& sink) {
      for (const auto& [id, row] : *rows) sink.Append({row, width * sizeof(float)});
    });
  }
  return plan.Add(layout.name(), TensorTypeOf(layout), ShapeOfKey(layout), [=](ByteSink& sink) {
    const std::vector<std::byte> zeros(layout.WorkingBytes(width));
    std::vector<std::byte> scratch;
    auto next = rows->begin();
    for (int64_t id = 0; std::cmp_less(id, layout.spec().shape(0)); ++id) {
      const bool stored = next != rows->end() && next->first == id;
      AppendInKeyType(layout, stored ? (next++)->second : zeros.data(), width, scratch, sink);
    }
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
  return plan.Add(name, dtype, shape, [bytes = std::move(bytes)](ByteSink& sink) {
    sink.Append(std::as_bytes(std::span(bytes)));
  });
}

absl::Status AddExtra(const std::string& text, ExportPlan& plan) try {
  const auto extra = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!extra.is_object()) return absl::OkStatus();
  plan.metadata = extra.value("model_metadata", plan.metadata);
  plan.exported_names = extra.value("exported_names", plan.exported_names);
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

absl::Status Export(const std::filesystem::path& checkpoint, const std::filesystem::path& out) {
  KVTRAIN_ASSIGN(const Manifest manifest, Manifest::Read(checkpoint));
  ExportPlan plan;
  for (const PartFile& part : manifest.partitions) {
    KVTRAIN_ASSIGN(TensorFile file, OpenVerifiedPart(checkpoint, part));
    plan.files.push_back(std::move(file));
  }
  KVTRAIN_ASSIGN(const std::string extra, ExtraIn(checkpoint, manifest, 0));
  KVTRAIN_TRY(Within(checkpoint, AddExtra(extra, plan)));
  for (const auto& [name, key] : manifest.keys) {
    if (plan.omitted.contains(name)) continue;
    KVTRAIN_ASSIGN(const KeyLayout layout, manifest.LayoutOf(name));
    KVTRAIN_TRY(
        Within(checkpoint, layout.is_dense() ? AddDense(layout, plan) : AddRows(layout, plan)));
  }
  plan.metadata.emplace(kModelFormatKey, "1");
  try {
    plan.tensors.Seal(plan.metadata);
  } catch (const nlohmann::json::exception&) {
    return Invalid("a key's name is not UTF-8, as the names in a safetensors file must be");
  }
  const absl::Status written = plan.tensors.ReplaceFile(out);
  return written.ok() ? written : Invalid(written.message());
}

}  // namespace kvtrain::checkpoint
