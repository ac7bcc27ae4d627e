// What the worker that leads a save or a load asks of each partition.
#pragma once

#include <algorithm>
#include <filesystem>
#include <string>

#include "proto/data.pb.h"

namespace kvtrain::checkpoint {

// These requests pass the worker's others. They may come from within a join, which would hold them
// back until the save is long over, or from a thread that must not hold up training.
inline bool KeepsNoOrder(proto::Request::Action action) {
  return action == proto::Request::REPORT_SAVE || action == proto::Request::POLL_SAVE ||
         action == proto::Request::WATCH_SAVE;
}

enum class CheckpointOp : char {
  // These three go in a USE_FILES request. The result of kList is a proto::PartitionState with
  // only the keys' names and specs.
  kList = 'k',
  // Takes the partition's state as of now, and starts to write it into the draft. A server that has
  // done so already does nothing. `detail` names the partitions' files in the checkpoint that this
  // one may build on.
  kCut = 'w',
  // Verifies the files from which the partition would load, without changing it. `detail` is unique
  // to this load, so that a server reads the manifests once for all of its partitions.
  kCheck = 'c',
  // These two go in a LOAD request, with the `detail` of their kCheck.
  kLoad = 'l',
  kLoadValues = 'v',
  // These two go in a POLL_SAVE request, and their result is a WriteState. That of kCollect goes on
  // with a serialized proto::Outcome, which holds a Manifest of the keys and the file.
  kPoll = 'p',
  kCollect = 'r',
};

enum class WriteState : char {
  // The partition has moved to this server since its cut.
  kUnknown = 'u',
  // The result goes on with the server's name.
  kWriting = 'w',
  kOver = 'o',
};

// The `task` of a request.
struct CheckpointTask {
  static CheckpointTask Decode(const std::string& text) {
    if (text.empty()) return {};
    const size_t end = std::min(text.find('\0', 1), text.size());
    return {static_cast<CheckpointOp>(text[0]), text.substr(1, end - 1),
            text.substr(std::min(end + 1, text.size()))};
  }
  std::string Encode() const { return static_cast<char>(op) + folder.string() + '\0' + detail; }

  CheckpointOp op{};
  // A draft or a checkpoint, as an absolute path.
  std::filesystem::path folder;
  std::string detail;
};

}  // namespace kvtrain::checkpoint
