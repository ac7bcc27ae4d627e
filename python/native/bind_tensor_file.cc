// Reads a safetensors file, local or remote, in pieces or through a mapping.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "kvstore/base/status.h"
#include "kvstore/blob/blob.h"
#include "kvstore/format/model_checksums.h"
#include "kvstore/format/tensor_file.h"
#include "kvstore/format/tensor_index.h"
#include "kvstore/job/job_folder.h"
#include "python/native/bindings.h"
#include "python/native/store.h"
#include "python/native/vectors.h"

namespace kvtrain::python {
namespace {

struct IndexedFile {
  static absl::StatusOr<IndexedFile> Open(const std::filesystem::path& path) {
    absl::StatusOr<std::shared_ptr<const blob::Reader>> reader = blob::OpenReader(path);
    if (!reader.ok()) return Invalid(reader.status().message());
    absl::StatusOr<TensorIndex> index = TensorIndex::Read(**reader);
    KVTRAIN_TRY(Within(path, index.status()));
    return IndexedFile{path, *std::move(reader), *std::move(index)};
  }

  // Reads a range of the tensor's first dimension.
  absl::StatusOr<std::vector<uint8_t>> Read(const std::string& name, uint64_t first,
                                            uint64_t end) const {
    const std::vector<uint64_t> shape = index.ShapeOf(name);
    if (shape.empty() || first >= end || end > shape.front()) {
      return Invalid(path, ": ", Quoted(name), " has no rows from ", first, " to ", end);
    }
    const absl::StatusOr<Extent> extent =
        index.Find(name, index.tensors().at(name).dtype.c_str(), shape);
    KVTRAIN_TRY(Within(path, extent.status()));
    const uint64_t row_bytes = extent->bytes / shape.front();
    std::vector<uint8_t> bytes((end - first) * row_bytes);
    KVTRAIN_TRY(reader->ReadAt(extent->offset + first * row_bytes,
                               std::as_writable_bytes(std::span(bytes))));
    return bytes;
  }

  std::string path;
  std::shared_ptr<const blob::Reader> reader;
  TensorIndex index;
};

// Other workers may be waiting, so the check counts as the progress of any `store`.
void VerifyIndexedFile(const IndexedFile& file, const Store* store) {
  KVStore* const kv = store == nullptr ? nullptr : &store->kv();
  const auto on_progress = [kv] {
    if (kv != nullptr) kv->report_progress();
  };
  Call([&] { return Within(file.path, VerifyModel(*file.reader, file.index, on_progress)); });
}

absl::StatusOr<TensorFile> MapModel(const std::string& path) {
  absl::StatusOr<TensorFile> file = TensorFile::Open(path);
  KVTRAIN_TRY(Within(path, file.ok() ? VerifyModel(*file) : file.status()));
  return file;
}

// By name, each tensor's type, shape and bytes. The bytes keep the mapping alive. They are
// read-only, though not marked so, since torch has no such mark and warns about it.
nb::dict MappedTensors(const std::filesystem::path& path) {
  auto* file = new TensorFile(CallForValue([&] { return MapModel(path); }));
  const nb::capsule owner(file,
                          [](void* owned) noexcept { delete static_cast<TensorFile*>(owned); });
  nb::dict tensors;
  for (const auto& [name, tensor] : file->tensors()) {
    const nb::ndarray<nb::numpy, uint8_t> bytes(const_cast<std::byte*>(tensor.bytes.data()),
                                                {tensor.bytes.size()}, owner);
    tensors[nb::cast(name)] = nb::make_tuple(tensor.dtype, tensor.shape, bytes);
  }
  return tensors;
}

}  // namespace

void BindTensorFile(nb::module_& module) {
  module.def("model_of", [](const std::string& path) {
    std::string model;
    WithoutGil([&] { model = job_folder::ModelOf(path); });
    return model;
  });
  module.def("mapped_tensors", MappedTensors);
  nb::class_<IndexedFile>(module, "TensorFile")
      .def("__init__",
           [](IndexedFile* self, const std::filesystem::path& path) {
             new (self) IndexedFile(CallForValue([&] { return IndexedFile::Open(path); }));
           })
      .def("tensors",
           [](const IndexedFile& self) {
             nb::dict tensors;
             for (const auto& [name, tensor] : self.index.tensors()) {
               tensors[nb::cast(name)] = nb::make_tuple(tensor.dtype, tensor.shape);
             }
             return tensors;
           })
      .def("verify", VerifyIndexedFile, nb::arg().none())
      .def("read",
           [](const IndexedFile& self, const std::string& name, uint64_t first, uint64_t end) {
             return ToNumpy(CallForValue([&] { return self.Read(name, first, end); }));
           });
}

}  // namespace kvtrain::python
