// What the worker that leads a save or a load asks of each partition.
#pragma once

#include <filesystem>
#include <string>

namespace kvtrain::checkpoint {

// A task is one of these, followed by a folder's absolute path.
enum class CheckpointOp : char {
  // The result is a Manifest of the partition's keys.
  kList = 'k',
  // Writes into a draft. The result is a Manifest of the keys and the file.
  kWrite = 'w',
  // Checks its share of a checkpoint's files, and that it can take its values from them.
  kCheck = 'c',
  // These two go in a LOAD request.
  kLoad = 'l',
  kLoadValues = 'v',
};

inline std::string EncodeCheckpointOp(CheckpointOp task, const std::filesystem::path& folder) {
  return static_cast<char>(task) + folder.string();
}

}  // namespace kvtrain::checkpoint
