#include "worker/data/dataset.h"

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
  numbers.insert(numbers.end(), example.numbers.begin(), example.numbers.end());
  remainders.insert(remainders.end(), example.remainders.begin(), example.remainders.end());
  auto feature = example.features.begin();
  for (size_t field = 0; field < fields; ++field) {
    for (; feature != example.features.end() && feature->field == field; ++feature) {
      ids.push_back(feature->id);
      values.push_back(feature->value);
    }
    offsets.push_back(ids.size());
  }
}

void Dataset::Append(const Dataset& from, std::span<const size_t> examples) {
  for (const size_t i : examples) {
    labels.push_back(from.labels[i]);
    if (!from.targets.empty()) targets.push_back(from.targets[i]);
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

Dataset Dataset::Subset(std::span<const size_t> examples) const {
  Dataset subset;
  subset.ClearLike(*this);
  subset.Append(*this, examples);
  return subset;
}

}  // namespace kvtrain
