#include "worker/data/columnar/columnar_file.h"

#include <dlfcn.h>

#include "kvstore/base/status.h"

namespace kvtrain {

absl::StatusOr<std::unique_ptr<ColumnarFile>> ColumnarFile::Open(const std::string& path) {
  void* library = dlopen("libkvtrain_columnar.so", RTLD_NOW | RTLD_LOCAL);
  void* entry = library == nullptr ? nullptr : dlsym(library, "KvtrainOpenColumnarFile");
  if (entry == nullptr) {
    return Invalid("Parquet and Arrow files need Apache Arrow (", dlerror(),
                   "); install it with `pip install 'kvtrain[parquet]'`");
  }
  Source source{path, blob::IsRemote(path)};
  KVTRAIN_ASSIGN(source.bytes, blob::OpenReader(path));
  absl::StatusOr<std::unique_ptr<ColumnarFile>> file;
  reinterpret_cast<decltype(&KvtrainOpenColumnarFile)>(entry)(source, file);
  return file;
}

}  // namespace kvtrain
