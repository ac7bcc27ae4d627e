#include "worker/data/dataset.h"

namespace kvtrain {
namespace {

template <typename T>
void AppendRange(const std::vector<T>& from, size_t begin, size_t end, std::vector<T>& to) {
  to.insert(to.end(), from.data() + begin, from.data() + end);
}

}  // namespace

Dataset Dataset::Subset(std::span<const size_t> examples) const {
  Dataset subset;
  subset.width = width;
  subset.shape = shape;
  for (const size_t i : examples) {
    subset.labels.push_back(labels[i]);
    if (is_sparse()) {
      AppendRange(ids, offsets[i], offsets[i + 1], subset.ids);
      AppendRange(values, offsets[i], offsets[i + 1], subset.values);
      subset.offsets.push_back(subset.ids.size());
    } else {
      AppendRange(pixels, i * width, (i + 1) * width, subset.pixels);
    }
  }
  return subset;
}

}  // namespace kvtrain
