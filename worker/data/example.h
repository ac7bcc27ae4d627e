#pragma once

#include <cstdint>
#include <vector>

namespace kvtrain {

struct Feature {
  uint64_t id;
  float value;
  // The index of its Field in a table's schema, or 0 for LibSVM.
  uint32_t field;
};

// One sparse example, as a reader gives it.
struct Example {
  // A class number or, for regression, a target.
  int32_t label = 0;
  double target = 0;
  // Sorted by field.
  std::vector<Feature> features;
  // For LibSVM, until it is rescaled: the rounding error of each feature's value as a float, which
  // alone cannot tell Unix times a minute apart. May be empty.
  std::vector<float> remainders;
  // The numeric columns and the times, standardised.
  std::vector<float> numbers;
  // Relative to the mean of the examples' weights.
  float weight = 1;
  // The hash of its cell in the column of --group.
  uint64_t group = 0;
};

}  // namespace kvtrain
