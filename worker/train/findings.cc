#include "worker/train/findings.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>

#include "absl/strings/match.h"
#include "kvstore/base/status.h"
#include "worker/train/evaluation.h"
#include "worker/train/scorecard.h"

namespace kvtrain {
namespace {

constexpr size_t kMaxSample = 4096;
// Bounds the sample where there are many classes.
constexpr size_t kMaxProbabilities = 1 << 19;
// Each column's importance takes a pass over the examples, so that this bounds the work.
constexpr size_t kMaxShuffledCells = 1 << 22;
constexpr size_t kMinShuffledExamples = 128;
// A column leaks if it leaves no more than this of the labels' variation.
constexpr double kLeakedVariation = 0.05;

// Where a column is among an example's fields and numbers.
struct ColumnPlace {
  size_t field = 0;
  size_t number = 0;
  size_t fields = 0;
  bool has_number = false;
};

std::vector<ColumnPlace> PlacesOfColumns(const Schema& schema) {
  std::vector<ColumnPlace> places;
  ColumnPlace place;
  for (const Column& column : schema.columns()) {
    place.fields = column.fields();
    place.has_number = schema.fields()[place.field].has_number;
    places.push_back(place);
    place.field += place.fields;
    place.number += place.has_number ? 1 : 0;
  }
  return places;
}

// The first `count` examples, each with the column's cell of the next. They are in random order.
Dataset WithColumnShifted(const Dataset& sample, size_t count, const ColumnPlace& column) {
  Dataset shifted;
  shifted.ClearLike(sample);
  for (size_t example = 0; example < count; ++example) {
    const size_t next = (example + 1) % count;
    shifted.AppendLabel(sample, example);
    for (size_t field = 0; field < sample.fields; ++field) {
      const bool is_shifted = field >= column.field && field < column.field + column.fields;
      shifted.AppendBag(sample, (is_shifted ? next : example) * sample.fields + field);
      shifted.offsets.push_back(shifted.ids.size());
    }
    for (size_t number = 0; number < sample.numbers_each; ++number) {
      const bool is_shifted = column.has_number && number == column.number;
      shifted.numbers.push_back(
          sample.numbers[(is_shifted ? next : example) * sample.numbers_each + number]);
    }
  }
  return shifted;
}

// Compares how much the labels of neighbours differ when the examples are sorted by the column, and
// when they are in random order.
bool Leaks(const Dataset& sample, const ColumnPlace& column, bool regress) {
  constexpr size_t kMinDifferences = 20;
  std::vector<size_t> order(sample.size());
  std::iota(order.begin(), order.end(), 0);
  size_t differences = 0;
  const auto variation = [&] {
    double sum = 0;
    for (size_t i = 1; i < order.size(); ++i) {
      const double step = regress
                              ? sample.targets[order[i]] - sample.targets[order[i - 1]]
                              : (sample.labels[order[i]] != sample.labels[order[i - 1]] ? 1 : 0);
      sum += step * step;
      differences += step != 0 ? 1 : 0;
    }
    return sum;
  };
  const double by_chance = variation();
  if (differences < kMinDifferences) return false;
  std::ranges::stable_sort(order, {}, [&](size_t example) {
    const size_t* bag = &sample.offsets[example * sample.fields + column.field];
    return std::tuple(
        column.has_number ? sample.numbers[example * sample.numbers_each + column.number] : 0,
        bag[0] < bag[1] ? sample.ids[bag[0]] : 0);
  });
  return variation() <= kLeakedVariation * by_chance;
}

void AddPredictions(const Data& data, const Batch& batch, const float* logits, size_t outputs,
                    std::vector<ModelFindings::Prediction>& out) {
  for (const size_t example : batch.examples) {
    const double weight = batch.data->WeightOf(example);
    const auto label = static_cast<size_t>(batch.data->labels[example]);
    if (data.target) {
      out.push_back({data.target->Restore(*logits), batch.data->targets[example], weight});
    } else if (outputs == 1) {
      out.push_back({1 / (1 + std::exp(-double{*logits})), static_cast<double>(label), weight});
    } else {
      const double largest = *std::max_element(logits, logits + outputs);
      double sum = 0;
      for (size_t i = 0; i < outputs; ++i) sum += std::exp(logits[i] - largest);
      for (size_t i = 0; i < outputs; ++i)
        out.push_back({std::exp(logits[i] - largest) / sum, i == label ? 1.0 : 0.0, weight});
    }
    logits += outputs;
  }
}

absl::StatusOr<Dataset> DrawSample(const Source& source, size_t count) {
  const std::unique_ptr<Batches> batches =
      source.Shuffled({.batch_size = count}, /*seed=*/0, /*epoch=*/0);
  KVTRAIN_ASSIGN(const Batch batch, batches->Next());
  return batch.data->Subset(batch.examples);
}

class Examiner {
 public:
  Examiner(Model& model, const ModelContext& context, const Data& data)
      : model_(model), context_(context), data_(data) {}

  absl::Status Score(const Dataset& examples,
                     absl::FunctionRef<void(const Batch&, const float*)> visit) {
    return ScoreBatches(model_, context_,
                        SourceInMemory(examples)->InOrder({.batch_size = model_.scoring_batch()}),
                        visit);
  }

  absl::StatusOr<std::vector<ModelFindings::ColumnFinding>> ExamineColumns(const Schema& schema,
                                                                           const Dataset& sample) {
    const std::vector<ColumnPlace> places = PlacesOfColumns(schema);
    const size_t affordable = kMaxShuffledCells / (places.size() * places.size());
    const size_t count =
        affordable < kMinShuffledExamples ? 0 : std::min(sample.size(), affordable);
    KVTRAIN_ASSIGN(const double loss, LossOn(WithColumnShifted(sample, count, {})));
    std::vector<ModelFindings::ColumnFinding> columns;
    for (size_t i = 0; i < places.size(); ++i) {
      columns.push_back({.name = schema.columns()[i].name,
                         .taken_for = data_.column_notes[i],
                         .leaks = Leaks(sample, places[i], data_.target.has_value())});
      context_.store.report_progress();
      if (count == 0 || !(loss > 0)) continue;
      KVTRAIN_ASSIGN(const double shifted, LossOn(WithColumnShifted(sample, count, places[i])));
      columns.back().importance = shifted / loss - 1;
    }
    return columns;
  }

 private:
  absl::StatusOr<double> LossOn(const Dataset& examples) {
    Scorecard scorecard(data_, examples.size());
    KVTRAIN_TRY(Score(
        examples, [&](const Batch& batch, const float* logits) { scorecard.Add(batch, logits); }));
    return scorecard.Result().loss;
  }

  Model& model_;
  const ModelContext& context_;
  const Data& data_;
};

}  // namespace

absl::StatusOr<ModelFindings> ExamineModel(Model& model, const ModelContext& context,
                                           const Data& data) {
  const bool validates = data.ValidationSource()->size() > 0;
  KVTRAIN_ASSIGN(const Dataset sample,
                 DrawSample(*(validates ? data.ValidationSource() : data.TrainingSource()),
                            std::min(kMaxSample, kMaxProbabilities / context.outputs)));
  ModelFindings findings{
      .classes = data.classes,
      .sample =
          absl::StrCat(sample.size(), validates ? " validation examples"
                                                : " training examples, which flatter the model")};
  Examiner examiner(model, context, data);
  KVTRAIN_TRY(examiner.Score(sample, [&](const Batch& batch, const float* logits) {
    AddPredictions(data, batch, logits, context.outputs, findings.predictions);
  }));
  if (data.schema) {
    KVTRAIN_ASSIGN(findings.columns, examiner.ExamineColumns(*data.schema, sample));
  }
  for (const std::string& note : data.notes) {
    if (!absl::StartsWith(note, "column ")) findings.notes.push_back(note);
  }
  return findings;
}

}  // namespace kvtrain
