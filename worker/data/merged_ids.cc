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
  places.clear();
  values.clear();
  for (const size_t i : examples) {
    for (size_t bag = i * data.fields; bag < (i + 1) * data.fields; ++bag) {
      for (size_t entry = data.offsets[bag]; entry < data.offsets[bag + 1]; ++entry) {
        places.push_back(merger_.Add(data.ids[entry]));
        values.push_back(data.values[entry]);
      }
      bag_offsets.push_back(places.size());
    }
    example_offsets.push_back(places.size());
  }

  // A counting sort. Each offset starts at its id's end, and filling backwards takes it to the
  // start.
  use_offsets.assign(distinct().size() + 1, 0);
  for (const uint64_t place : places) ++use_offsets[place];
  std::partial_sum(use_offsets.begin(), use_offsets.end(), use_offsets.begin());
  use_bags.resize(entries);
  use_values.resize(entries);
  for (size_t bag = bag_offsets.size() - 1; bag-- > 0;) {
    for (size_t entry = bag_offsets[bag + 1]; entry-- > bag_offsets[bag];) {
      const size_t use = --use_offsets[places[entry]];
      use_bags[use] = bag;
      use_values[use] = values[entry];
    }
  }
}

}  // namespace kvtrain
