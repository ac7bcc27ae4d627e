#include "kernels/open/nvidia_libraries.h"

#include <dlfcn.h>
#include <link.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace kvtrain {
namespace {

constexpr int kCudaMajor = KVTRAIN_CUDA_MAJOR;
constexpr int kOpenFlags = RTLD_NOW | RTLD_LOCAL;

struct LibraryFacts {
  const char* name;
  const char* stem;
  int major;
  const char* package;
  // The toolkit's packages have had no suffix such as -cu12 since CUDA 13.
  bool in_toolkit;
  const char* users;
};

constexpr std::array<LibraryFacts, 4> kLibraries = {{
    {"CUDA", "libcudart", kCudaMajor, "nvidia-cuda-runtime", true, "all uses of a GPU"},
    {"cuBLAS", "libcublas", kCudaMajor, "nvidia-cublas", true, "the built-in models"},
    {"cuDNN", "libcudnn", 9, "nvidia-cudnn", false, "convolution, pooling and batch norm"},
    {"NCCL", "libnccl", 2, "nvidia-nccl", false, "several GPUs in one worker"},
}};

const LibraryFacts& FactsOf(NvidiaLibrary library) {
  return kLibraries[static_cast<size_t>(library)];
}

std::string FileOf(absl::string_view stem, int major) { return absl::StrCat(stem, ".so.", major); }

absl::Status MissingLibrary(const LibraryFacts& facts, absl::string_view cause) {
  const std::string suffix =
      facts.in_toolkit && kCudaMajor >= 13 ? "" : absl::StrCat("-cu", kCudaMajor);
  return absl::NotFoundError(absl::StrCat(facts.users, " need ", facts.name, " ", facts.major, " (",
                                          cause, "); install it with `pip ", "install '",
                                          facts.package, suffix, "==", facts.major,
                                          ".*'`, or add its folder to ", "LD_LIBRARY_PATH"));
}

std::vector<std::string> FoldersIn(const char* list) {
  return absl::StrSplit(list == nullptr ? "" : list, ':', absl::SkipEmpty());
}

// The bare name leaves the search to the system's loader. A wheel's run path leads that to
// NVIDIA's wheels in the same site-packages.
std::vector<std::string> PlacesToTry(const std::string& file) {
  std::vector<std::string> places;
  const auto add_if_present = [&](const std::filesystem::path& folder) {
    std::error_code ignored;
    if (std::filesystem::exists(folder / file, ignored)) places.push_back(folder / file);
  };
  for (const std::string& package : FoldersIn(std::getenv("KVTRAIN_NVIDIA_PATH"))) {
    for (const std::string& folder : FoldersIn(KVTRAIN_WHEEL_FOLDERS)) {
      add_if_present(std::filesystem::path(package) / folder);
    }
  }
  places.push_back(file);
  for (const std::string& folder : FoldersIn(KVTRAIN_TOOLKIT_FOLDERS)) add_if_present(folder);
  return places;
}

absl::StatusOr<void*> LoadMainFile(const LibraryFacts& facts) {
  const std::string file = FileOf(facts.stem, facts.major);
  if (void* loaded = dlopen(file.c_str(), kOpenFlags | RTLD_NOLOAD)) return loaded;
  std::string first_error;
  for (const std::string& place : PlacesToTry(file)) {
    if (void* handle = dlopen(place.c_str(), kOpenFlags)) return handle;
    if (first_error.empty()) first_error = dlerror();
  }
  return MissingLibrary(facts, first_error);
}

// cuDNN loads its parts by name when it first needs them. It aborts the process if one is missing,
// and may take one of another version from LD_LIBRARY_PATH. So they are loaded from its own folder.
absl::Status LoadCudnnParts(const LibraryFacts& facts, void* handle) {
  const std::filesystem::path folder = std::filesystem::path(LoadedFileOf(handle)).parent_path();
  const auto load = [&](const char* part) {
    const std::string file = FileOf(absl::StrCat(facts.stem, "_", part), facts.major);
    return dlopen(file.c_str(), kOpenFlags | RTLD_NOLOAD) != nullptr ||
           dlopen((folder / file).c_str(), kOpenFlags) != nullptr;
  };
  for (const char* part : {"graph", "ops", "cnn", "heuristic", "engines_precompiled"}) {
    if (!load(part)) return MissingLibrary(facts, dlerror());
  }
  // The first loads only where there is a driver, and only later versions have the second.
  for (const char* part : {"engines_runtime_compiled", "engines_tensor_ir"}) load(part);
  return absl::OkStatus();
}

}  // namespace

const char* NameOf(NvidiaLibrary library) { return FactsOf(library).name; }

absl::StatusOr<void*> LoadNvidiaLibrary(NvidiaLibrary library) {
  if constexpr (kCudaMajor == 0) return absl::NotFoundError("kvtrain was built without CUDA");
  const LibraryFacts& facts = FactsOf(library);
  absl::StatusOr<void*> handle = LoadMainFile(facts);
  if (!handle.ok() || library != NvidiaLibrary::kCudnn) return handle;
  if (absl::Status parts = LoadCudnnParts(facts, *handle); !parts.ok()) return parts;
  return handle;
}

std::string LoadedFileOf(void* handle) {
  link_map* map = nullptr;
  dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&map));
  return map == nullptr ? "" : map->l_name;
}

}  // namespace kvtrain
