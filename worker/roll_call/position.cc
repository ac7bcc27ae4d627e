#include "worker/roll_call/position.h"

#include <numeric>

#include "kvstore/base/status.h"

namespace kvtrain::roll {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Position, epoch, step, batches, losses, epoch_examples, examples,
                                   seconds, traffic)

Position Position::AtStart(size_t workers) {
  return {.batches = std::vector<uint64_t>(workers), .losses = std::vector<double>(workers)};
}

nlohmann::json Position::ToJson() const { return *this; }

absl::StatusOr<Position> Position::FromJson(const nlohmann::json& json, size_t workers) try {
  auto position = json.get<Position>();
  if (position.batches.size() == workers && position.losses.size() == workers) return position;
  return Invalid("the checkpoint is of ", position.batches.size(), " workers, not ", workers);
} catch (const nlohmann::json::exception& error) {
  return Invalid("the checkpoint's position cannot be read: ", error.what());
}

double Position::MeanLoss() const {
  return std::accumulate(losses.begin(), losses.end(), 0.0) / static_cast<double>(epoch_examples);
}

}  // namespace kvtrain::roll
