#include "worker/data/tabular/record_columns.h"

#include <utility>

#include "worker/data/rules.h"
#include "worker/data/tabular/value_ids.h"

namespace kvtrain {

absl::StatusOr<RecordColumns> RecordColumns::In(const Layout& file, Names features,
                                                const std::string& label,
                                                const ExtraColumns& extra) {
  RecordColumns columns;
  features.push_back(label);
  KVTRAIN_ASSIGN(columns.indices, file.IndicesOf(features));
  for (const auto& [name, index] :
       {std::pair(&extra.weight, &columns.weight), {&extra.group, &columns.group}}) {
    if (name->empty()) continue;
    KVTRAIN_ASSIGN(const std::vector<size_t> found, file.IndicesOf({name, 1}));
    *index = found.front();
  }
  return columns;
}

absl::StatusOr<std::vector<RecordColumns>> RecordColumns::In(const std::vector<Layout>& files,
                                                             const Names& features,
                                                             const std::string& label,
                                                             const ExtraColumns& extra) {
  std::vector<RecordColumns> columns;
  for (const Layout& file : files) {
    KVTRAIN_ASSIGN(columns.emplace_back(), In(file, features, label, extra));
  }
  return columns;
}

std::vector<size_t> RecordColumns::LabelAndExtras() const {
  return {label(), weight.value_or(label()), group.value_or(label())};
}

absl::StatusOr<double> RecordColumns::WeightIn(std::span<const absl::string_view> cells,
                                               DecimalMark mark) const {
  constexpr double kMaxWeight = 1e30;
  if (!weight) return 1;
  const absl::string_view cell = cells[*weight];
  const std::optional<double> value =
      ReadNumber(cell, mark == DecimalMark::kComma ? mark : DecimalMark::kPoint);
  if (value && *value >= 0 && *value <= kMaxWeight) return *value;
  return Invalid("the weight ", Quoted(cell), " is not a number from 0 to 1e30");
}

uint64_t RecordColumns::GroupIn(std::span<const absl::string_view> cells) const {
  // Codes such as "aB" and "Ab" are different groups.
  return group && !IsMissing(cells[*group]) ? TextId(cells[*group], 0, kLiteralRules) : 0;
}

std::vector<std::vector<size_t>> AllIndices(const std::vector<RecordColumns>& files) {
  std::vector<std::vector<size_t>> all;
  for (const RecordColumns& file : files) {
    std::vector<size_t>& indices = all.emplace_back(file.LabelAndExtras());
    indices.insert(indices.end(), file.indices.begin(), file.indices.end());
  }
  return all;
}

}  // namespace kvtrain
