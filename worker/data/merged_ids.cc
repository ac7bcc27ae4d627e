#include "worker/data/merged_ids.h"

#include <numeric>

#include "worker/data/dataset.h"

namespace kvtrain {

void MergedIds::Assign(const Dataset& data, std::span<const size_t> examples) {
  size_t entries = 0;
  for (const size_t i : examples)
    entries += data.offsets[(i + 1) * data.fields] - data.offsets[i * data.fields];
  merger_.Reset(entries);
  bag_offsets.assign(1, 0);
  example_offsets.assign(1, 0);
  columns.clear();
  values.clear();
  for (const size_t i : examples) {
    for (size_t bag = i * data.fields; bag < (i + 1) * data.fields; ++bag) {
      for (size_t entry = data.offsets[bag]; entry < data.offsets[bag + 1]; ++entry) {
        columns.push_back(merger_.Add(data.ids[entry]));
        values.push_back(data.values[entry]);
      }
      bag_offsets.push_back(columns.size());
    }
    example_offsets.push_back(columns.size());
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
  for (size_t example = examples.size(); example-- > 0;) {
    for (size_t bag = (example + 1) * data.fields; bag-- > example * data.fields;) {
      for (size_t entry = bag_offsets[bag + 1]; entry-- > bag_offsets[bag];) {
        const size_t target = --transposed_offsets[columns[entry]];
        transposed_examples[target] = example;
        transposed_bags[target] = bag;
        transposed_values[target] = values[entry];
      }
    }
  }
}

}  // namespace kvtrain
