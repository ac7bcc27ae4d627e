#include "worker/data/merged_ids.h"

#include <algorithm>
#include <numeric>

#include "worker/data/dataset.h"

namespace kvtrain {

void MergedIds::Assign(const Dataset& data, std::span<const size_t> examples) {
  size_t entries = 0;
  for (const size_t i : examples)
    entries += data.offsets[(i + 1) * data.fields] - data.offsets[i * data.fields];
  merger_.Reset(entries);
  bag_offsets.resize(1 + examples.size() * data.fields);
  uint64_t* next_bag = bag_offsets.data() + 1;
  example_offsets.assign(1, 0);
  columns.resize(entries);
  values.resize(entries);
  for (const size_t i : examples) {
    const size_t* bags = &data.offsets[i * data.fields];
    const size_t first = bags[0];
    const size_t count = bags[data.fields] - first;
    const size_t start = example_offsets.back();
    uint64_t* const numbers = columns.data() + start;
    merger_.AddEach(data.ids.data() + first, count,
                    [numbers](size_t k, uint32_t number) { numbers[k] = number; });
    std::copy_n(data.values.data() + first, count, values.data() + start);
    std::transform(bags + 1, bags + 1 + data.fields, next_bag,
                   [=](size_t end) { return start + end - first; });
    next_bag += data.fields;
    example_offsets.push_back(start + count);
  }

  // Transposes by a counting sort. Each offset starts at its id's end, and filling backwards takes
  // it to the start.
  transposed_offsets.assign(distinct().size() + 1, 0);
  for (const uint64_t column : columns) ++transposed_offsets[column];
  std::partial_sum(transposed_offsets.begin(), transposed_offsets.end(),
                   transposed_offsets.begin());
  transposed_examples.resize(entries);
  transposed_bags.resize(entries);
  transposed_values.resize(entries);
  size_t bag = bag_offsets.size() - 2;
  for (size_t example = examples.size(); example-- > 0;) {
    const size_t start = example_offsets[example];
    for (size_t entry = example_offsets[example + 1]; entry-- > start;) {
      while (bag_offsets[bag] > entry) --bag;
      const size_t target = --transposed_offsets[columns[entry]];
      transposed_examples[target] = example;
      transposed_bags[target] = bag;
      transposed_values[target] = values[entry];
    }
  }
}

}  // namespace kvtrain
