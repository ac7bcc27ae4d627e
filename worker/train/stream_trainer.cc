#include "worker/train/stream_trainer.h"

#include <bit>
#include <numeric>
#include <span>
#include <utility>

#include "kvstore/base/status.h"
#include "worker/train/loop_config.h"

namespace kvtrain {
namespace {

constexpr const char* kRunningCountsKey = "kvtrain/running";

std::string DescribeStream(const FollowedSource& source, const Data& data) {
  const std::string from =
      source.is_spooled ? "standard input" : absl::StrCat("what arrives in ", source.data.train);
  return data.target ? from : absl::StrCat(from, ", in ", data.classes.size(), " classes");
}

}  // namespace

StreamTrainer::StreamTrainer(const TrainOptions& options, const FollowedSource& source,
                             const ExampleFormat& format, Data& data, ComputeGroup& computes,
                             KVStore& store)
    : ModelTrainer(options, data, computes, store),
      source_(source),
      format_(format),
      segment_data_(data),
      segment_reader_(format),
      metrics_(data.classes.size()) {}

absl::StatusOr<loop::LoopResult> StreamTrainer::Follow() {
  KVTRAIN_ASSIGN(loop::LoopConfig config, MakeLoopConfig(options(), segment_data_, store()));
  config.data.shard_sizes = [](const loop::Division& division) {
    return std::vector<uint64_t>(division.shards);
  };
  config.settings.data["the training data"] = "followed";
  config.settings.length.erase("--epochs");
  config.description.data = DescribeStream(source_, segment_data_);
  config.stream = this;
  config.publish_interval = options().publish_interval;
  KVTRAIN_ASSIGN(loop::LoopResult result, loop::RunTrainLoop(store(), std::move(config), *this));
  if (lead_.inbox && !result.stopped) lead_.inbox->RemoveSpool();
  return result;
}

absl::Status StreamTrainer::SetUp() {
  KVTRAIN_TRY(ModelTrainer::SetUp());
  KVTRAIN_ASSIGN(ledger_, ReadLedger::Declare(store()));
  return store().init(kRunningCountsKey, metrics_.counts(), {.reduction = true});
}

absl::Status StreamTrainer::OnSync(const loop::SyncEvent& event) {
  const loop::Plan& plan = event.plan;
  segment_ = plan.stream.segment;
  checkpoints_ = event.folder.checkpoints();
  if (std::cmp_not_equal(plan.Leader(), store().rank()) || plan.phase == loop::TrainPhase::kBegin) {
    lead_ = {};
  } else if (!lead_.inbox && ledger_) {
    KVTRAIN_ASSIGN(lead_.inbox,
                   Inbox::Open(source_, format_, *ledger_,
                               options().batch_size * store().worker_counts().starting));
    lead_.chain_watch = std::make_unique<ChainWatch>(checkpoints_);
  }
  return ModelTrainer::OnSync(event);
}

absl::StatusOr<loop::Stream::News> StreamTrainer::Poll(Duration wait) {
  store().report_progress();
  KVTRAIN_ASSIGN(const std::optional<Segment> segment, lead_.inbox->Next(wait));
  if (segment) return News{segment->ToJson(), segment->examples()};
  return News{.has_ended = lead_.inbox->has_ended()};
}

// One failure is most likely a file that has changed just now, which the leader finds out itself.
bool StreamTrainer::ReadSegment(const std::string& segment) {
  const absl::Status loaded = LoadSegment(segment);
  failed_reads_ = loaded.ok() ? 0 : failed_reads_ + 1;
  if (failed_reads_ > 2 && std::has_single_bit(failed_reads_)) {
    options().on_warning(absl::StrCat("worker ", store().rank(), ": ", loaded.message(),
                                      "; all workers must see the same files"));
  }
  return loaded.ok();
}

absl::Status StreamTrainer::LoadSegment(const std::string& segment) {
  loaded_segment_.clear();
  KVTRAIN_ASSIGN(const Segment parsed, Segment::FromJson(segment));
  KVTRAIN_TRY(
      segment_reader_.Read(parsed, segment_data_.train, [this] { store().report_progress(); }));
  loaded_segment_ = segment;
  return absl::OkStatus();
}

// A restarted worker may enter in the middle of a segment.
absl::StatusOr<uint64_t> StreamTrainer::ReadBatch(const loop::BatchId& id) {
  const absl::Status loaded =
      loaded_segment_ == segment_ ? absl::OkStatus() : LoadSegment(segment_);
  if (loaded.ok()) return ModelTrainer::ReadBatch(id);
  source_.on_warning(absl::StrCat(loaded.message(),
                                  "; some of its examples are not learned, since worker ",
                                  store().rank(), " was restarted in the middle of it"));
  return 0;
}

absl::StatusOr<double> StreamTrainer::Step(const loop::RunProgress& before,
                                           const loop::RunProgress& after) {
  KVTRAIN_ASSIGN(const double loss, ModelTrainer::Step(before, after));
  const std::span<const size_t> examples = batch().examples;
  const size_t outputs = LogitsFor(segment_data_.classes.size());
  logits_.resize(examples.size() * outputs);
  model().ReadLogits(examples.size(), logits_.data());
  for (size_t i = 0; i < examples.size(); ++i)
    metrics_.Add(std::span(logits_).subspan(i * outputs, outputs),
                 batch().data->labels[examples[i]]);
  return loss;
}

absl::StatusOr<std::optional<loop::EpochFigures>> StreamTrainer::EndEpoch(
    const Position& position, const loop::ValidationPart& part) {
  KVTRAIN_ASSIGN(std::optional<loop::EpochFigures> figures, ModelTrainer::EndEpoch(position, part));
  if (!figures) return figures;
  KVTRAIN_TRY(store().pushpull(kRunningCountsKey, metrics_.counts(), metrics_.counts()));
  figures->valid =
      metrics_.EndSegment(position.epoch_examples,
                          std::accumulate(position.losses.begin(), position.losses.end(), 0.0));
  if (!lead_.inbox) return figures;
  KVTRAIN_ASSIGN(const Segment segment, Segment::FromJson(segment_));
  KVTRAIN_TRY(lead_.inbox->Commit(segment));
  return figures;
}

absl::Status StreamTrainer::Save(const loop::RunFolder& folder, const loop::RunRecord& record,
                                 bool in_background) {
  lead_.is_repairing = SavesWhole();
  return ModelTrainer::Save(folder, record, in_background);
}

bool StreamTrainer::IsPublishedDamaged() {
  if (!lead_.chain_watch) return true;
  const absl::Status damage = lead_.chain_watch->damage();
  if (damage.ok()) return false;
  Warn(absl::StrCat(damage.message(), "; publishing a whole checkpoint"));
  lead_.chain_watch.reset();
  return true;
}

absl::Status StreamTrainer::OnPublished() {
  if (std::exchange(lead_.is_repairing, false))
    lead_.chain_watch = std::make_unique<ChainWatch>(checkpoints_);
  return lead_.inbox->OnPublished(options().folder.keep);
}

}  // namespace kvtrain
