// Writes model.safetensors in a stream. The header comes first and holds the shapes and checksums,
// so values are read once when they are added, and again when the file is written.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "kvstore/format/row_export.h"
#include "kvstore/format/safetensors.h"
#include "kvstore/format/shard_image.h"

namespace kvtrain {

class Table;

// What is added must stay readable, and unchanged, until the file is written.
class ModelWriter {
 public:
  using TakeRows =
      absl::FunctionRef<absl::Status(std::span<const int64_t> ids, std::span<const float> rows)>;
  // Passes all of a table's rows to `take`, in batches, in rising order of their ids.
  using ReadRows = std::function<absl::Status(RowSource::Columns columns, TakeRows take)>;
  using NamesOf = std::function<std::vector<std::string>(const std::string& name)>;

  // `on_progress` is called at least once for each megabyte or batch that is read.
  explicit ModelWriter(
      ExportType table_type, std::function<void()> on_progress = [] {});

  // Has each tensor that is added from now on written under all the names that `names_of` gives.
  void Rename(NamesOf names_of) { names_of_ = std::move(names_of); }

  // `producer` must append whole values at a time.
  absl::Status AddTensor(const std::string& name, std::string dtype,
                         const std::vector<uint64_t>& shape,
                         const SafetensorsWriter::Producer& producer);
  absl::Status AddTensor(const SafeTensor& tensor);
  // Adds NAME.ids and NAME.rows, and for int8 NAME.scales. A table whose name starts with
  // "kvtrain." holds counts, and stays exact.
  absl::Status AddTable(const std::string& name, size_t width, const ReadRows& read);
  // The same for a table on the servers.
  absl::Status AddTable(const Table& table);

  bool has_tables() const { return has_tables_; }
  // The names of the tensors that hold NaN or an infinity.
  const std::vector<std::string>& nonfinite_tensors() const { return nonfinite_tensors_; }

  // Adds the format and the checksums to `metadata`. Afterwards `path`, which may be remote, has
  // the whole model or what it had before. The bytes do not depend on the order of the additions.
  absl::Status Write(const std::filesystem::path& path,
                     std::map<std::string, std::string> metadata) const;

 private:
  class Summary;
  struct Entry {
    TensorExtent extent;
    uint64_t hash = 0;
    SafetensorsWriter::Producer producer;
  };

  absl::Status Add(const std::string& name, const std::vector<uint64_t>& shape, Summary& summary,
                   const SafetensorsWriter::Producer& producer);

  ExportType table_type_;
  std::function<void()> on_progress_;
  NamesOf names_of_ = [](const std::string& name) { return std::vector{name}; };
  std::map<std::string, Entry> entries_;
  std::vector<std::string> nonfinite_tensors_;
  bool has_tables_ = false;
};

}  // namespace kvtrain
