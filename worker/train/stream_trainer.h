#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "worker/data/follow/inbox.h"
#include "worker/metrics/running_metrics.h"
#include "worker/train/chain_watch.h"
#include "worker/train/trainer.h"

namespace kvtrain {

// The trainer of `kvtrain train --follow`. Its training data is the present segment.
class StreamTrainer final : public ModelTrainer, private loop::Stream {
 public:
  // The arguments must outlive it. `data` has the rules of `format`, and gets each segment's
  // examples.
  StreamTrainer(const TrainOptions& options, const FollowedSource& source,
                const ExampleFormat& format, Data& data, ComputeGroup& computes, KVStore& store);

  // In place of ModelTrainer::Run.
  absl::StatusOr<loop::LoopResult> Follow();

  absl::Status SetUp() override;
  absl::Status OnSync(const loop::SyncEvent& event) override;
  absl::StatusOr<uint64_t> ReadBatch(const loop::BatchId& id) override;
  absl::StatusOr<double> Step(const loop::RunProgress& before,
                              const loop::RunProgress& after) override;
  absl::StatusOr<std::optional<loop::EpochFigures>> EndEpoch(
      const Position& position, const loop::ValidationPart& part) override;
  absl::Status Save(const loop::RunFolder& folder, const loop::RunRecord& record,
                    bool in_background) override;

 private:
  // What a worker has only while it leads.
  struct Lead {
    std::unique_ptr<Inbox> inbox;
    // Null from when it has found damage until a whole checkpoint has replaced that chain.
    std::unique_ptr<ChainWatch> chain_watch;
    bool is_repairing = false;
  };

  bool ReadSegment(const std::string& segment) override;
  absl::StatusOr<News> Poll(Duration wait) override;
  bool IsPublishedDamaged() override;
  absl::Status OnPublished() override;
  bool SavesWhole() const override { return lead_.inbox && !lead_.chain_watch; }

  absl::Status LoadSegment(const std::string& segment);

  const FollowedSource& source_;
  const ExampleFormat& format_;
  Data& segment_data_;
  SegmentReader segment_reader_;
  // The plan's segment, and the one in `segment_data_`.
  std::string segment_;
  std::string loaded_segment_;
  uint64_t failed_reads_ = 0;

  std::optional<Table> ledger_;
  std::filesystem::path checkpoints_;
  Lead lead_;

  RunningMetrics metrics_;
  std::vector<float> logits_;
};

}  // namespace kvtrain
