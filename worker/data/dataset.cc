#include "worker/data/dataset.h"

#include <algorithm>

namespace kvtrain {
namespace {

template <typename T>
void AppendRange(const std::vector<T>& from, size_t begin, size_t end, std::vector<T>& to) {
  to.insert(to.end(), from.data() + begin, from.data() + end);
}

}  // namespace

void Dataset::ClearLike(const Dataset& other) {
  width = other.width;
  shape = other.shape;
  fields = other.fields;
  numbers_each = other.numbers_each;
  labels.clear();
  targets.clear();
  weights.clear();
  groups.clear();
  pixels.clear();
  offsets.resize(1);
  ids.clear();
  values.clear();
  remainders.clear();
  numbers.clear();
}

void Dataset::Append(const Example& example) {
  labels.push_back(example.label);
  targets.push_back(example.target);
  weights.push_back(example.weight);
  groups.push_back(example.group);
  numbers.insert(numbers.end(), example.numbers.begin(), example.numbers.end());
  remainders.insert(remainders.end(), example.remainders.begin(), example.remainders.end());
  size_t entry = ids.size();
  ids.resize(entry + example.features.size());
  values.resize(ids.size());
  offsets.resize(offsets.size() + fields, entry);
  // Each feature sets its bag's end, and then an empty bag takes the end of the one before it.
  size_t* const ends = offsets.data() + offsets.size() - fields;
  for (const Feature& feature : example.features) {
    ids[entry] = feature.id;
    values[entry] = feature.value;
    ends[feature.field] = ++entry;
  }
  for (size_t field = 1; field < fields; ++field)
    ends[field] = std::max(ends[field], ends[field - 1]);
}

void Dataset::Append(const Dataset& from, std::span<const size_t> examples) {
  for (const size_t i : examples) {
    AppendLabel(from, i);
    AppendRange(from.pixels, i * width, (i + 1) * width, pixels);
    if (!is_sparse()) continue;
    AppendRange(from.numbers, i * numbers_each, (i + 1) * numbers_each, numbers);
    const size_t* bags = &from.offsets[i * fields];
    for (size_t field = 1; field <= fields; ++field)
      offsets.push_back(ids.size() + bags[field] - bags[0]);
    AppendRange(from.ids, bags[0], bags[fields], ids);
    AppendRange(from.values, bags[0], bags[fields], values);
  }
}

void Dataset::AppendLabel(const Dataset& from, size_t example) {
  labels.push_back(from.labels[example]);
  if (!from.targets.empty()) targets.push_back(from.targets[example]);
  if (!from.weights.empty()) weights.push_back(from.weights[example]);
  if (!from.groups.empty()) groups.push_back(from.groups[example]);
}

void Dataset::AppendBag(const Dataset& from, size_t bag) {
  AppendRange(from.ids, from.offsets[bag], from.offsets[bag + 1], ids);
  AppendRange(from.values, from.offsets[bag], from.offsets[bag + 1], values);
}

Dataset Dataset::Subset(std::span<const size_t> examples) const {
  Dataset subset;
  subset.ClearLike(*this);
  subset.Append(*this, examples);
  return subset;
}

}  // namespace kvtrain
